export { containers } from "@keelson/admission";
export { getOwnerRefFrom, sanitizeResourceName, writeEvent } from "@keelson/compat";
