//! Times the standard family's rules outside the sandbox, on a fixture, for comparison with
//! `postern plugin test standard FIXTURE --repeat N`.

use postern_plugin::{
    Lifecycle, Result,
    family::{Message, facts, strip},
    json,
};
use std::{hint::black_box, time::Instant};

fn main() -> Result<()> {
    let [_, fixture_path, call_count] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: native FIXTURE COUNT".into());
    };
    let fixture = std::fs::read_to_string(fixture_path)?;
    let read_field_paths = |name| -> Vec<String> {
        let list = json::member(&fixture, name)
            .and_then(json::elements)
            .unwrap_or_default();
        list.into_iter()
            .filter_map(json::unquote)
            .map(Into::into)
            .collect()
    };
    let message = Message {
        event_type: String::new(),
        version: 1,
        lifecycle: Lifecycle::Final,
        payload: json::member(&fixture, "payload")
            .ok_or("the fixture has no payload")?
            .into(),
        identifiers: read_field_paths("identifiers"),
        config: "{}".into(),
    };
    let withheld = read_field_paths("withheld");
    let mut durations = Vec::new();
    for _ in 0..call_count.parse::<usize>()? {
        let started_at = Instant::now();
        black_box((
            facts(black_box(&message))?,
            strip(&message.payload, &withheld)?,
        ));
        durations.push(started_at.elapsed());
    }
    durations.sort();
    let median = durations
        .get(durations.len() / 2)
        .ok_or("COUNT must be at least 1")?;
    println!(
        "median {:.1} µs over {} native calls",
        median.as_secs_f64() * 1e6,
        durations.len()
    );
    Ok(())
}
