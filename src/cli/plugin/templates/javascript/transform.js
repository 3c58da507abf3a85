// To fail an event or refuse a config, throw the reason as a string.
/** @type {typeof import("postern:plugin/transform-rules@0.1.0")} */
export const transformRules = {
  checkConfig() {},

  // Skips test data and wraps the rest.
  apply({ eventType, payload }) {
    if (JSON.parse(payload)?.test === true) return { tag: "skip" };
    console.log("wrapping", eventType);
    // The payload goes in as text, since JSON.stringify would respell its numbers.
    return { tag: "rewrite", val: { body: `{"kind":${JSON.stringify(eventType)},"data":${payload}}`, headers: [] } };
  },
};
