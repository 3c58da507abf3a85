import { correlationKey, strip } from "./postern.js";

// To reject a message or a config, throw the reason as a string.
/** @type {typeof import("postern:plugin/family-rules@0.1.0")} */
export const familyRules = {
  checkConfig() {},

  // Keeps each account's events in order.
  admit({ payload, identifiers }) {
    const account = JSON.parse(payload)?.account;
    return {
      correlationKey: correlationKey(payload, identifiers),
      orderingKey: typeof account === "string" ? account : undefined,
    };
  },

  shape: ({ payload }, withheld) => strip(payload, withheld),

  retract: ({ payload }) => payload,
};
