// Each schema comes with payloads on both sides of it. The gateway's verdict is the expected one.
export const cases = {
  anchor: {
    schema: { properties: { id: { $ref: "#id" } }, $defs: { id: { $anchor: "id", type: "integer" } } },
    payloads: [{ id: 1 }, { id: "1" }],
  },
  tuple: {
    schema: { prefixItems: [{ type: "string" }, { type: "integer" }], items: false },
    payloads: [["a", 1], ["a"], [1], ["a", 1, 2]],
  },
  "reference-with-siblings": {
    schema: { $ref: "#/$defs/a%20b~1c", maximum: 5, $defs: { "a b/c": { type: "integer" } } },
    payloads: [5, 6, "a"],
  },
  "embedded-resource": {
    schema: {
      $schema: "https://json-schema.org/draft/2020-12/schema",
      $id: "https://example.com/order",
      properties: { buyer: { $ref: "buyer" } },
      $defs: { buyer: { $id: "buyer", properties: { n: { $ref: "#/$defs/n" } }, $defs: { n: { type: "string" } } } },
    },
    payloads: [{ buyer: { n: "a" } }, { buyer: { n: 1 } }],
  },
  recursive: {
    schema: { type: "object", properties: { children: { type: "array", items: { $ref: "#" } } } },
    payloads: [{ children: [{ children: [] }] }, { children: [{ children: [1] }] }],
  },
  "recursive-definition": {
    schema: { $ref: "#/$defs/list", $defs: { list: { type: "array", items: { $ref: "#/$defs/list" } } } },
    payloads: [[[[]]], [[1]]],
  },
  "dynamic-reference": {
    schema: {
      $id: "https://example.com/strings",
      $ref: "list",
      $defs: {
        string: { $dynamicAnchor: "item", type: "string" },
        list: { $id: "list", items: { $dynamicRef: "#item" }, $defs: { any: { $dynamicAnchor: "item" } } },
      },
    },
    payloads: [["a"], [1]],
  },
  dependencies: {
    schema: { dependentRequired: { a: ["b"] }, dependentSchemas: { a: { maxProperties: 2 } } },
    payloads: [{ a: 1, b: 1 }, { a: 1 }, { a: 1, b: 1, c: 1 }, { c: 1 }],
  },
  "unevaluated-properties": {
    schema: {
      allOf: [{ properties: { id: true } }],
      oneOf: [
        { required: ["card"], properties: { card: { type: "string" }, expiry: true } },
        { required: ["iban"], properties: { iban: { type: "string" } } },
      ],
      unevaluatedProperties: false,
    },
    payloads: [{ id: 1, card: "a", expiry: 1 }, { iban: "a" }, { iban: "a", expiry: 1 }, { card: "a", other: 1 }],
  },
  "unevaluated-items": {
    schema: { allOf: [{ prefixItems: [true] }], unevaluatedItems: { type: "integer" } },
    payloads: [
      ["a", 1],
      ["a", "b"],
    ],
  },
  "unevaluated-items-beside-dependency": {
    schema: { dependentSchemas: { a: { items: true } }, unevaluatedItems: false },
    payloads: [[], [1]],
  },
  "optional-contains": {
    schema: { type: "array", contains: { const: 1 }, minContains: 0 },
    payloads: [[], [2], 1],
  },
  openapi: {
    schema: {
      discriminator: { propertyName: "kind" },
      externalDocs: "none",
      properties: { a: { type: "string", nullable: true }, b: { enum: ["x", "x"], nullable: true }, c: { enum: [] } },
      examples: [{ $ref: "#/nowhere" }],
    },
    payloads: [{ a: null, b: null }, { a: 1 }, { b: "y" }, { c: 1 }],
  },
  "keywords-as-names": {
    schema: { properties: { $id: { const: { $id: "a" } }, $ref: { type: "string" }, nullable: { type: "null" } } },
    payloads: [{ $id: { $id: "a" }, $ref: "" }, { $id: {} }, { $ref: 1 }],
  },
  "draft-7": {
    schema: {
      $schema: "http://json-schema.org/draft-07/schema#",
      items: [{ $ref: "#name", maxLength: 1 }],
      additionalItems: false,
      definitions: { name: { $id: "#name", type: "string" } },
    },
    payloads: [["abc"], [1], ["a", "b"]],
  },
};
