//! A source for the tests: a token in `x-token`, a handshake on GET, and a panic on request.

use postern_plugin::{
    Result,
    source::{Delivery, Reply, Request, Source, Verdict, verify_token},
};

pub struct TokenSource;

impl Source for TokenSource {
    fn receive(request: &Request) -> Result<Verdict> {
        assert!(request.header("x-panic").is_none(), "asked to panic");
        if !request.header("x-token").is_some_and(verify_token) {
            return Ok(Verdict::Refuse("the token is wrong".into()));
        }
        if request.method == "GET" {
            return Ok(Verdict::Handshake(Reply {
                status: 200,
                content_type: None,
                body: "hello".into(),
            }));
        }
        let delivery = Delivery::new("thing/made", request.header("x-id").map(Into::into));
        // The host must omit `x-token` even though `headers` lists it.
        Ok(Verdict::Accept(Delivery {
            headers: vec!["x-id".into(), "x-token".into()],
            ..delivery
        }))
    }
}

postern_plugin::export_source!(TokenSource);
