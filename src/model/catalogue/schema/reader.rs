//! Builds the graph of a schema. No later stage depends on the schema's draft.

use super::{
    MAX_MEMORY_BYTES, SchemaError,
    graph::{Applicator, Container, Edge, Graph, Subschema, to_raw},
    source::Source,
};
use crate::model::catalogue::findings::truncate_quote;
use referencing::{Draft, Registry, Resolver, uri};
use serde_json::{Map, Value, json};
use std::{
    collections::{BTreeMap, HashMap},
    rc::Rc,
};

const DEFAULT_BASE_URI: &str = "json-schema:///";

/// Measured on compiled validators, and rounded up.
const BYTES_PER_SUBSCHEMA: usize = 512;
const BYTES_PER_KEYWORD: usize = 192;
const BYTES_PER_TEXT_BYTE: usize = 12;

const ASSERTIONS: [&str; 20] = [
    "type",
    "enum",
    "const",
    "multipleOf",
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "minLength",
    "maxLength",
    "pattern",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minContains",
    "maxContains",
    "minProperties",
    "maxProperties",
    "required",
    "dependentRequired",
];

/// Assertions up to draft 7, and annotations after it.
const STRING_FORMATS: [&str; 3] = ["format", "contentEncoding", "contentMediaType"];

/// For each dynamic anchor in scope, the outermost resource that declares it. `$recursiveAnchor`
/// has the name "".
type Bindings = BTreeMap<String, String>;

/// A subschema as one path of evaluation reaches it.
#[derive(Clone)]
struct Visit<'a> {
    value: &'a Value,
    draft: Draft,
    resolver: Resolver<'a>,
    bindings: Rc<Bindings>,
}

/// A subschema is read once for each meaning that the dynamic scope can give to the references
/// below it.
#[derive(PartialEq, Eq, Hash)]
struct VisitKey {
    address: *const Value,
    bindings: Rc<Bindings>,
}

struct Reader<'a> {
    source: &'a Source<'a>,
    has_dynamic_references: bool,
    has_unevaluated: bool,
    graph: Graph,
    indexes: HashMap<VisitKey, usize>,
    pending: BTreeMap<usize, Visit<'a>>,
}

pub fn read_graph(source: &Source) -> Result<Graph, SchemaError> {
    let draft = source.get_draft();
    let resource = draft.create_resource_ref(&source.root);
    let base_uri = resource
        .id()
        .filter(|id| !uri::is_relative(id))
        .unwrap_or(DEFAULT_BASE_URI);
    // The default retriever fetches nothing.
    let registry = Registry::new()
        .add(base_uri, resource)
        .map_err(describe_reference_error)?;
    let registry = registry
        .draft(draft)
        .skip_ignored_conditionals()
        .prepare()
        .map_err(describe_reference_error)?;
    let resolver = registry.resolver(uri::from_str(base_uri).map_err(describe_reference_error)?);
    let resolver = resolver
        .in_subresource(resource)
        .map_err(describe_reference_error)?;

    let mut reader = Reader {
        source,
        has_dynamic_references: registry.has_dynamic_anchors()
            || source.text.contains("recursiveAnchor"),
        has_unevaluated: source.text.contains("unevaluated"),
        graph: Graph {
            subschemas: Vec::new(),
            memory_bytes: 0,
        },
        indexes: HashMap::new(),
        pending: BTreeMap::new(),
    };
    reader.add_visit(Visit {
        value: &source.root,
        draft,
        resolver,
        bindings: Rc::default(),
    })?;
    while let Some((index, visit)) = reader.pending.pop_first() {
        reader.read_subschema(index, &visit)?;
    }
    Ok(reader.graph)
}

fn describe_reference_error(error: referencing::Error) -> String {
    format!(
        "{}: a `$ref` must point inside the schema",
        truncate_quote(&error.to_string())
    )
}

impl<'a> Reader<'a> {
    fn reserve_memory(&mut self, byte_count: usize) -> Result<(), SchemaError> {
        self.graph.memory_bytes += byte_count;
        if self.graph.memory_bytes > MAX_MEMORY_BYTES {
            return Err(SchemaError::MemoryLimitExceeded);
        }
        Ok(())
    }

    fn push_subschema(&mut self, subschema: Subschema) -> Result<usize, SchemaError> {
        self.reserve_memory(BYTES_PER_SUBSCHEMA)?;
        self.graph.subschemas.push(subschema);
        Ok(self.graph.subschemas.len() - 1)
    }

    /// Returns the index that the visited subschema has, or will have once it is read.
    fn add_visit(&mut self, mut visit: Visit<'a>) -> Result<usize, SchemaError> {
        if self.has_dynamic_references {
            self.bind_anchors(&mut visit)?;
        }
        let key = VisitKey {
            address: visit.value,
            bindings: visit.bindings.clone(),
        };
        if let Some(&index) = self.indexes.get(&key) {
            self.graph.subschemas[index]
                .shared_name
                .get_or_insert_default();
            return Ok(index);
        }
        let index = self.push_subschema(Subschema::default())?;
        self.indexes.insert(key, index);
        self.pending.insert(index, visit);
        Ok(index)
    }

    fn bind_anchors(&mut self, visit: &mut Visit<'a>) -> Result<(), SchemaError> {
        let base_uri = visit.resolver.base_uri();
        let mut names = Vec::new();
        visit
            .resolver
            .for_each_dynamic_anchor(&base_uri, |name| names.push(name));
        if visit
            .resolver
            .lookup("#")
            .is_ok_and(|resource| resource.contents()["$recursiveAnchor"] == true)
        {
            names.push("");
        }
        for name in &names {
            if !visit.bindings.contains_key(*name) {
                Rc::make_mut(&mut visit.bindings).insert(name.to_string(), base_uri.to_string());
            }
        }
        // This also bounds the cost of copying the bindings and searching the scope.
        let binding_bytes: usize = visit
            .bindings
            .iter()
            .map(|(name, uri)| 64 + name.len() + uri.len())
            .sum();
        self.reserve_memory(binding_bytes + 8 * visit.resolver.dynamic_scope().iter().count())
    }

    fn read_subschema(&mut self, index: usize, visit: &Visit<'a>) -> Result<(), SchemaError> {
        let mut subschema = match visit.value {
            Value::Bool(boolean) => Subschema {
                boolean: Some(*boolean),
                ..Subschema::default()
            },
            Value::Object(members) => self.read_object(visit, members)?,
            _ => {
                let reason = "a `$ref` or a keyword leads to a value that is not a schema";
                return Err(SchemaError::Invalid(reason.into()));
            }
        };
        subschema.shared_name = self.graph.subschemas[index].shared_name.take();
        self.graph.subschemas[index] = subschema;
        Ok(())
    }

    fn read_object(
        &mut self,
        visit: &Visit<'a>,
        members: &'a Map<String, Value>,
    ) -> Result<Subschema, SchemaError> {
        let mut subschema = Subschema::default();
        let ignores_siblings = visit.draft <= Draft::Draft7 && members.contains_key("$ref");
        for (keyword, value) in members {
            let is_ignored_format = ignores_siblings && STRING_FORMATS.contains(&keyword.as_str());
            if is_annotation(keyword, value) && !is_ignored_format {
                subschema
                    .annotations
                    .insert(keyword.clone(), self.source.get_exact(value));
            }
            if visit.draft.is_known_keyword(keyword) && (keyword == "$ref" || !ignores_siblings) {
                self.read_keyword(visit, keyword, value, &mut subschema)?;
            }
        }
        if visit.draft == Draft::Draft4 {
            convert_exclusive_flags(&mut subschema);
        }
        subschema.edges.sort_by_key(|edge| edge.applicator);

        let keyword_count =
            subschema.assertions.len() + subschema.edges.len() + 4 * subschema.string_formats.len();
        let assertion_bytes: usize = subschema
            .assertions
            .values()
            .map(|text| text.get().len())
            .sum();
        let name_bytes: usize = subschema.edges.iter().map(|edge| edge.name.len()).sum();
        let annotation_bytes: usize = subschema
            .annotations
            .values()
            .map(|text| text.get().len())
            .sum();
        let text_bytes = (assertion_bytes + name_bytes) * BYTES_PER_TEXT_BYTE + annotation_bytes;
        self.reserve_memory(keyword_count * BYTES_PER_KEYWORD + text_bytes)?;
        if visit.value["nullable"] == true {
            self.allow_null(subschema)
        } else {
            Ok(subschema)
        }
    }

    fn read_keyword(
        &mut self,
        visit: &Visit<'a>,
        keyword: &str,
        value: &'a Value,
        subschema: &mut Subschema,
    ) -> Result<(), SchemaError> {
        if let Some(assertion) = ASSERTIONS
            .into_iter()
            .find(|assertion| *assertion == keyword)
        {
            if assertion == "dependentRequired" {
                return self.read_dependencies(visit, value, subschema);
            }
            subschema
                .assertions
                .insert(assertion, self.source.get_exact(value));
            return Ok(());
        }
        let applicator = match keyword {
            "$ref" | "$dynamicRef" | "$recursiveRef" => {
                return self.read_reference(visit, keyword, value, subschema);
            }
            "dependencies" => return self.read_dependencies(visit, value, subschema),
            _ if STRING_FORMATS.contains(&keyword) => {
                let is_known = |name| {
                    keyword != "format" || jsonschema::options().is_known_format(visit.draft, name)
                };
                if visit.draft <= Draft::Draft7 && value.as_str().is_some_and(is_known) {
                    subschema
                        .string_formats
                        .insert(keyword.into(), value.clone());
                }
                None
            }
            "items" if value.is_array() => Some(Applicator::PrefixItems),
            "additionalItems" => visit.value["items"].is_array().then_some(Applicator::Items),
            "then" | "else" if visit.value.get("if").is_none() => None,
            _ => Applicator::ALL
                .into_iter()
                .find(|applicator| applicator.get_keyword() == keyword),
        };
        match applicator {
            Some(applicator) => self.read_applicator(visit, applicator, value, subschema),
            None => Ok(()),
        }
    }

    fn read_applicator(
        &mut self,
        visit: &Visit<'a>,
        applicator: Applicator,
        value: &'a Value,
        subschema: &mut Subschema,
    ) -> Result<(), SchemaError> {
        let mut add_edge = |name: &str, child| {
            subschema.edges.push(Edge {
                applicator,
                name: name.into(),
                target: self.add_child(visit, child)?,
            });
            Ok(())
        };
        match (applicator.get_container(), value) {
            (Container::Single, _) => add_edge("", value),
            (Container::Array, Value::Array(children)) => {
                children.iter().try_for_each(|child| add_edge("", child))
            }
            (Container::Object, Value::Object(children)) => children
                .iter()
                .try_for_each(|(name, child)| add_edge(name, child)),
            _ => Err(SchemaError::Invalid(format!(
                "`{}` has a value of the wrong type",
                applicator.get_keyword()
            ))),
        }
    }

    fn add_child(&mut self, parent: &Visit<'a>, value: &'a Value) -> Result<usize, SchemaError> {
        let draft = parent.resolver.detect_draft(parent.draft, value);
        let resolver = parent
            .resolver
            .descend_into(draft.create_resource_ref(value));
        let resolver = resolver.map_err(describe_reference_error)?;
        self.add_visit(Visit {
            value,
            draft,
            resolver,
            bindings: parent.bindings.clone(),
        })
    }

    fn read_reference(
        &mut self,
        visit: &Visit<'a>,
        keyword: &str,
        value: &Value,
        subschema: &mut Subschema,
    ) -> Result<(), SchemaError> {
        let reference = value
            .as_str()
            .ok_or_else(|| format!("`{keyword}` must be a string"))?;
        let resolved = match keyword {
            "$dynamicRef" => visit.resolver.lookup_dynamic_ref(reference),
            "$recursiveRef" if visit.draft != Draft::Draft201909 => return Ok(()),
            "$recursiveRef" => visit.resolver.lookup_recursive_ref(),
            _ => visit.resolver.lookup(reference),
        };
        let (value, resolver, draft) = resolved.map_err(describe_reference_error)?.into_inner();
        let target = self.add_visit(Visit {
            value,
            draft,
            resolver,
            bindings: visit.bindings.clone(),
        })?;
        let name = reference.rsplit(['/', '#']).next().unwrap_or_default();
        self.graph.subschemas[target]
            .shared_name
            .get_or_insert_with(|| truncate_quote(name).into());
        subschema.edges.push(Edge {
            applicator: Applicator::AllOf,
            name: String::new(),
            target,
        });
        Ok(())
    }

    /// Reads `dependencies` or `dependentRequired`. A list of names becomes a subschema with
    /// `required`.
    fn read_dependencies(
        &mut self,
        visit: &Visit<'a>,
        value: &'a Value,
        subschema: &mut Subschema,
    ) -> Result<(), SchemaError> {
        for (name, dependency) in value.as_object().into_iter().flatten() {
            let target = if dependency.is_array() {
                let names = to_raw(dependency);
                self.reserve_memory(names.get().len() * BYTES_PER_TEXT_BYTE)?;
                self.push_subschema(Subschema {
                    assertions: [("required", names)].into(),
                    ..Subschema::default()
                })?
            } else {
                let target = self.add_child(visit, dependency)?;
                self.hide_from_unevaluated(target)?
            };
            subschema.edges.push(Edge {
                applicator: Applicator::DependentSchemas,
                name: name.clone(),
                target,
            });
        }
        Ok(())
    }

    /// Unlike `dependentSchemas`, `dependencies` evaluates no property for `unevaluatedProperties`.
    /// Nor does `not`.
    fn hide_from_unevaluated(&mut self, mut target: usize) -> Result<usize, SchemaError> {
        if !self.has_unevaluated {
            return Ok(target);
        }
        for _ in 0..2 {
            let edges = vec![Edge {
                applicator: Applicator::Not,
                name: String::new(),
                target,
            }];
            target = self.push_subschema(Subschema {
                edges,
                ..Subschema::default()
            })?;
        }
        Ok(target)
    }

    /// Applies OpenAPI's `nullable: true`.
    fn allow_null(&mut self, mut subschema: Subschema) -> Result<Subschema, SchemaError> {
        let has_constants =
            subschema.assertions.contains_key("enum") || subschema.assertions.contains_key("const");
        if has_constants
            || subschema
                .edges
                .iter()
                .any(|edge| edge.applicator.is_in_place())
        {
            let annotations = std::mem::take(&mut subschema.annotations);
            let null = Subschema {
                assertions: [("type", to_raw(&json!("null")))].into(),
                ..Subschema::default()
            };
            let targets = [self.push_subschema(null)?, self.push_subschema(subschema)?];
            let edges = targets.map(|target| Edge {
                applicator: Applicator::AnyOf,
                name: String::new(),
                target,
            });
            return Ok(Subschema {
                annotations,
                edges: edges.into(),
                ..Subschema::default()
            });
        }
        let mut types = subschema.get_types();
        if !types.is_empty() && !types.iter().any(|name| name == "null") {
            types.push("null".into());
            subschema.assertions.insert("type", to_raw(&types));
        }
        Ok(subschema)
    }
}

/// Whether the manifest can show this keyword as it is. AsyncAPI fixes the types of some.
fn is_annotation(keyword: &str, value: &Value) -> bool {
    match keyword {
        "title" | "description" | "$comment" | "format" | "contentEncoding"
        | "contentMediaType" => value.is_string(),
        "deprecated" | "readOnly" | "writeOnly" => value.is_boolean(),
        "examples" => value.is_array(),
        "default" | "example" => true,
        _ => keyword.starts_with("x-"),
    }
}

/// In draft 4, `exclusiveMinimum` and `exclusiveMaximum` are booleans that modify a bound.
fn convert_exclusive_flags(subschema: &mut Subschema) {
    for (flag, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        let is_exclusive = subschema
            .assertions
            .remove(flag)
            .is_some_and(|text| text.get() == "true");
        if is_exclusive && let Some(limit) = subschema.assertions.remove(bound) {
            subschema.assertions.insert(flag, limit);
        }
    }
}
