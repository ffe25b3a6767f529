// A chat's messages form a tree, so an edit or another reply loses nothing.
// Each message names its `parent`, and comes after it in the list. It may name its `chosen` child.

export function pathTo(messages, tip) {
  const byId = new Map(messages.map((message) => [message.id, message]));
  const path = [];
  for (let message = byId.get(tip); message; message = byId.get(message.parent)) path.push(message);
  return path.reverse();
}

/** The children of one parent are versions of one message, oldest first. */
export function idsByParent(messages) {
  const children = new Map(messages.map(({ parent }) => [parent, []]));
  for (const { id, parent } of messages) children.get(parent).push(id);
  return children;
}

/** The end of the branch through `id` that was shown last, or else of the newest. */
export function tipUnder(messages, id) {
  const [children, chosen] = [idsByParent(messages), new Map(messages.map((m) => [m.id, m.chosen]))];
  for (let ids; (ids = children.get(id)); ) id = ids.includes(chosen.get(id)) ? chosen.get(id) : ids.at(-1);
  return id;
}

export const titleOf = ([first]) => first.content.match(/\S.{0,79}/u)?.[0] ?? first.files?.[0]?.name ?? "A picture";
