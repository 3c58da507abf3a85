//! Bounds the user input that an error message quotes.

use std::borrow::Cow;

pub const MAX_QUOTE_BYTES: usize = 512;
const MAX_DETAIL_BYTES: usize = 8 << 10;

/// The result has at most `max_bytes`, including the ellipsis.
pub fn truncate_text(text: &str, max_bytes: usize) -> Cow<'_, str> {
    if text.len() <= max_bytes {
        return text.into();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(max_bytes - '…'.len_utf8())]
    )
    .into()
}

/// Keeps a prefix of each quotation in backticks, so that the explanation after it survives, and
/// then the start and the end of the whole.
pub fn truncate_detail(detail: String) -> String {
    if detail.len() <= MAX_QUOTE_BYTES {
        return detail;
    }
    let mut truncated = String::new();
    for (index, part) in detail.split('`').enumerate() {
        let is_quotation = index % 2 == 1;
        let max_bytes = if is_quotation {
            MAX_QUOTE_BYTES
        } else {
            usize::MAX
        };
        if index > 0 {
            truncated.push('`');
        }
        truncated.push_str(&truncate_text(part, max_bytes));
    }
    if truncated.len() > MAX_DETAIL_BYTES {
        let head_end = truncated.floor_char_boundary(MAX_DETAIL_BYTES - MAX_QUOTE_BYTES);
        let tail_start = truncated.ceil_char_boundary(truncated.len() - MAX_QUOTE_BYTES);
        truncated.replace_range(head_end..tail_start, "…");
    }
    truncated
}
