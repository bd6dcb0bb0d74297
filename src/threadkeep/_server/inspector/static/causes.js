// What the causes of cache misses are called, and what helps against each.

const CAUSES = {
  expired: ["The cache had expired", 'A pause outlasted it. Some models keep it longer with Policy(cache="long").'],
  system: ["The system prompt changed", "Move text that varies, such as a clock, to a message."],
  tools: ["The tools changed", "Give the same tools in the same order."],
  model: ["The model changed", "Each model has a cache of its own."],
  settings: ["The format or policy changed", "Keep them the same through a session."],
  reduction: ["The history was reduced", "It had to fit the budget. A larger one does so less often."],
  edit: ["A message or pin was edited", "All that follows an edit is sent anew."],
  recall: ["Something recalled was removed", "It was forgotten or changed since."],
  off: ["The cache was off", "The request carried no cache marker."],
  unknown: ["The log shows no cause", "The provider may have dropped it, or code changed the request."],
  any: ["Any cause"],
};

export const causeName = (miss) => CAUSES[miss]?.[0] ?? miss;
export const causeHint = (miss) => CAUSES[miss]?.[1];

/** Why a turn missed the cache or may have, in the log's own words where it has any. */
export const reasonsOf = (turn) =>
  turn.miss_reasons.length || !turn.miss ? turn.miss_reasons : [causeName(turn.miss)];
