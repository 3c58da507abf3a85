//! The `standard` family: removes withheld fields and correlates by `identifiers`. Those rules are
//! the SDK's defaults, so that other families can inherit the ones they do not override.

pub struct Standard;

impl postern_plugin::family::Family for Standard {}

postern_plugin::export_family!(Standard);
