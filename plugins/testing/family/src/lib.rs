//! A family that misbehaves on request, to test the sandbox. `do` in the config, or else in the
//! payload, selects the fault. Without `do` this is the standard family.

use postern_plugin::{
    Result,
    family::{Facts, Family, Message, facts, strip},
    json, log,
};
use std::{
    hint::black_box,
    sync::atomic::{AtomicU32, Ordering},
};
use wasip2::{
    cli::{environment, exit, stdout},
    clocks::monotonic_clock,
    filesystem::preopens,
    sockets::{instance_network, network, tcp_create_socket},
};

static ADMIT_CALL_COUNT: AtomicU32 = AtomicU32::new(0);
const HOUR_NANOSECONDS: u64 = 3_600_000_000_000;

pub struct FaultInjectingFamily;

fn get_action(message: &Message) -> String {
    let action =
        json::member(&message.config, "do").or_else(|| json::member(&message.payload, "do"));
    action.and_then(json::unquote).unwrap_or_default().into()
}

fn overflow_stack(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX {
        0
    } else {
        overflow_stack(depth + 1).rotate_left(1) ^ depth
    }
}

/// Connects to the loopback `port` in the payload, on which the test listens.
fn connect_to_loopback(payload: &str) -> Result<()> {
    let port = json::member(payload, "port").ok_or("no port")?.parse()?;
    let address = network::IpSocketAddress::Ipv4(network::Ipv4SocketAddress {
        port,
        address: (127, 0, 0, 1),
    });
    let socket = tcp_create_socket::create_tcp_socket(network::IpAddressFamily::Ipv4)?;
    socket.start_connect(&instance_network::instance_network(), address)?;
    socket.subscribe().block();
    socket.finish_connect()?;
    Ok(())
}

impl Family for FaultInjectingFamily {
    fn check_config(config: &str) -> Result<()> {
        if json::member(config, "wrong").is_some() {
            return Err("`wrong` is not a setting".into());
        }
        Ok(())
    }

    fn admit(message: &Message) -> Result<Facts> {
        ADMIT_CALL_COUNT.fetch_add(1, Ordering::Relaxed);
        match &*get_action(message) {
            "loop" => loop {
                black_box(());
            },
            "sleep" => monotonic_clock::subscribe_duration(HOUR_NANOSECONDS).block(),
            "sleep-until" => {
                monotonic_clock::subscribe_instant(monotonic_clock::now() + HOUR_NANOSECONDS)
                    .block()
            }
            "allocate" => loop {
                black_box(Vec::<u8>::with_capacity(16 << 20)).leak();
            },
            "recurse" => _ = black_box(overflow_stack(0)),
            "panic" => panic!("asked to panic"),
            "exit" => exit::exit(Err(())),
            "reject" => return Err("asked to reject".into()),
            "chatter" => {
                stdout::get_stdout().blocking_write_and_flush(b"printed\n")?;
                for _ in 0..1000 {
                    log(&message.payload);
                }
                return Err("said enough".into());
            }
            "file" if preopens::get_directories().is_empty() => {
                return Err("no folder can be opened".into());
            }
            "variable" if environment::get_environment().is_empty() => {
                return Err("no variable is set".into());
            }
            "socket" => connect_to_loopback(&message.payload)
                .map_err(|error| format!("no socket: {error}"))?,
            _ => {}
        }
        facts(message)
    }

    fn shape(message: &Message, withheld: &[String]) -> Result<String> {
        Ok(match &*get_action(message) {
            // The pages are never written, so the call exceeds the size limit, not the timeout.
            "flood" => {
                let start = core::arch::wasm32::memory_grow(0, 1600) << 16;
                // SAFETY: the pages are new and zeroed, and the instance ends before they
                // would be freed.
                unsafe { String::from_raw_parts(start as *mut u8, 100 << 20, 100 << 20) }
            }
            "swell" => format!(r#""{}""#, "x".repeat(1 << 20)),
            "garble" => {
                log("asked to garble");
                "{not json".into()
            }
            "leak" => message.payload.clone(),
            "count" => format!(
                r#"{{"admitted":{}}}"#,
                ADMIT_CALL_COUNT.load(Ordering::Relaxed)
            ),
            _ => strip(&message.payload, withheld)?,
        })
    }
}

postern_plugin::export_family!(FaultInjectingFamily);
