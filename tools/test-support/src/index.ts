export { type Api, apiFor } from "./api.js";
export { test } from "./fixtures.js";
export { ManualClock } from "./manual-clock.js";
export { defineKind, setServed, type PolicyRule, serviceAccount, uniqueName } from "./objects.js";
export { condaProgram, debianProgram, isDebian, isEquipped } from "./programs.js";
export { type ModuleProcess, spawnModule } from "./module-process.js";
export { type Pod, type Service, startPod, startService } from "./pod.js";
export { canHaveRegistry, type Registry, startRegistry } from "./registry.js";
export { patience, until } from "./until.js";
