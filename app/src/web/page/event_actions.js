// Deletes groups of events.

import { sendRequest } from "./api.js";
import { confirmDeletion, reportFailure, showMessage } from "./messages.js";

/** Asks for confirmation, and returns the groups that were then deleted completely. @type {(groups: EventGroup[]) => Promise<EventGroup[]>} */
export async function deleteGroups(groups) {
  const eventCount = groups.flatMap((group) => group.event_ids).length;
  const keptNote = groups.some((group) => group.keep) ? "This includes kept events. " : "";
  const consequence =
    "Snapshots and clips are deleted too, except video that another event or continuous recording needs.";
  if (
    !(await confirmDeletion(
      `Delete ${eventCount === 1 ? "this event" : `${eventCount} events`}?`,
      keptNote + consequence,
    ))
  )
    return [];

  /** @type {EventGroup[]} */
  const deleted = [];
  const isSuccess = await reportFailure("Cannot delete", async () => {
    for (const group of groups) {
      const ids = group.event_ids.filter((id) => !group.active_ids.includes(id));
      if (ids.length) await sendRequest(`/api/events/${ids}`, { method: "DELETE" });
      if (!group.active_ids.length) deleted.push(group);
    }
  });
  if (isSuccess && deleted.length < groups.length)
    showMessage("An active event can be deleted only when it has ended.");
  return deleted;
}
