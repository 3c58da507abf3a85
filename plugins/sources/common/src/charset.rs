//! The charsets in which a form may be encoded.

/// Decodes `bytes` in the charset named `label`. Returns `None` for an unsupported charset or
/// malformed `bytes`. Each plugin passes its decoder, so the other's tables are not linked in.
pub type CharsetDecoder = fn(label: &str, bytes: &[u8]) -> Option<String>;

const UTF_8_LABELS: [&str; 2] = ["utf-8", "utf8"];
/// As in the WHATWG Encoding Standard, Latin-1 and ASCII are decoded as their superset.
const WINDOWS_1252_LABELS: [&str; 7] = [
    "windows-1252",
    "cp1252",
    "iso-8859-1",
    "iso8859-1",
    "latin1",
    "us-ascii",
    "ascii",
];

/// UTF-8 and windows-1252, for the plugins whose provider documents UTF-8.
pub fn decode_western_charset(label: &str, bytes: &[u8]) -> Option<String> {
    let matches_label = |labels: &[&str]| {
        labels
            .iter()
            .any(|candidate| candidate.eq_ignore_ascii_case(label))
    };
    if matches_label(&UTF_8_LABELS) {
        String::from_utf8(bytes.into()).ok()
    } else if matches_label(&WINDOWS_1252_LABELS) {
        Some(yore::code_pages::CP1252.decode(bytes).into_owned())
    } else {
        None
    }
}

/// Every charset of the WHATWG Encoding Standard that can encode a form, which excludes UTF-16.
/// Its tables add 180 KB to a component.
pub fn decode_any_charset(label: &str, bytes: &[u8]) -> Option<String> {
    let encoding = encoding_rs::Encoding::for_label(label.as_bytes())?;
    if encoding.output_encoding() != encoding {
        return None;
    }
    Some(
        encoding
            .decode_without_bom_handling_and_without_replacement(bytes)?
            .into_owned(),
    )
}
