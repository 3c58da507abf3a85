//! Verify deliveries from a Postern gateway, drop duplicates and sign receipts.
//!
//! ```
//! # async fn handle_delivery(
//! #     headers: &http::HeaderMap,
//! #     body: &[u8],
//! # ) -> Result<(), Box<dyn std::error::Error>> {
//! use postern_receiver::{MemoryClaims, Verifier};
//!
//! let verifier = Verifier::new(["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw".parse()?]);
//! let claims = MemoryClaims::new(100_000);
//!
//! let delivery = verifier.verify(headers, body)?;
//! let claim = delivery.begin_claim(&claims).await?; // `Error::Replayed` for a duplicate
//! // Apply the event here. On failure or cancellation `claim` is dropped, so the retry is applied.
//! claim.commit().await?;
//! let receipt = delivery.receipt();
//! # Ok(()) }
//! ```

mod claims;
mod memory;
mod receipt;
mod secret;
mod verify;

pub use claims::{Claim, ClaimState, ClaimStore};
pub use memory::{MemoryClaims, MemoryTransaction};
pub use receipt::{Receipt, content_hash};
pub use secret::{InvalidSecret, Secret};
pub use verify::{Delivery, Error, Verifier};
