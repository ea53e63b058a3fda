import { atOnce } from "@keelson/client";
import type { EntryChange } from "@keelson/watch";
import { isTerminating, type Stored } from "../objects.js";
import type { DeclaredRoute } from "../route.js";

/** Whether the route's `when` turns down this change of an object that passes its filter. In doubt, it does not. */
export function isTurnedDown(route: DeclaredRoute, { type, object, previous }: EntryChange<Stored>): boolean {
  const { when } = route.options;
  if (!when || type !== "MODIFIED" || !previous || route.action === "watch") return false;
  // Whatever `when` says, the handler has to meet an object that begins to match, or to terminate.
  if (!route.passes(previous) || isTerminating(previous) !== isTerminating(object)) return false;
  const { generation } = object.metadata;
  if (when === "generation") return generation !== undefined && generation === previous.metadata.generation;
  try {
    return !atOnce("when", when(previous.copy(), object.copy()));
  } catch (err) {
    route.surroundings.logger.error(
      { err, ...route.describe(object.metadata) },
      "when failed, so the change gets a run",
    );
    return false;
  }
}
