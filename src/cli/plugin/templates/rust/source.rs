use postern_plugin::{
    Result,
    source::{Algorithm, Delivery, KeyFormat, Part, Request, Source, Verdict, verify_hmac},
};

pub struct Plugin;

fn decode_hex(text: &str) -> Option<Vec<u8>> {
    (0..text.len())
        .step_by(2)
        .map(|index| u8::from_str_radix(text.get(index..index + 2)?, 16).ok())
        .collect()
}

impl Source for Plugin {
    /// Accepts a body whose HMAC-SHA256 is in `x-signature`, in hex.
    fn receive(request: &Request) -> Result<Verdict> {
        let signature = request
            .header("x-signature")
            .and_then(decode_hex)
            .unwrap_or_default();
        if !verify_hmac(
            Algorithm::Sha256,
            KeyFormat::Text,
            &[Part::Body],
            &[signature],
        ) {
            return Ok(Verdict::Refuse(
                "x-signature does not match the body".into(),
            ));
        }
        let id = request.header("x-id").map(Into::into);
        Ok(Verdict::Accept(Delivery::new(
            request.header("x-event").unwrap_or("event"),
            id,
        )))
    }
}

postern_plugin::export_source!(Plugin);
