//! Where a message is on a blockchain.

use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct ChainId(pub i64);

impl fmt::Display for ChainId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
pub struct BlockNumber(pub i64);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Block {
    pub chain: ChainId,
    pub number: BlockNumber,
    /// In lower case.
    pub hash: String,
}

/// Keeps an event out of its endpoint's queue until the chain is final through `block_number`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FinalityHold {
    pub chain: ChainId,
    pub block_number: BlockNumber,
}

impl From<&Block> for FinalityHold {
    fn from(block: &Block) -> Self {
        Self {
            chain: block.chain,
            block_number: block.number,
        }
    }
}

/// What reorganisations have done to a block.
#[derive(Clone, Copy, Debug, Default)]
pub struct BlockState {
    pub is_removed: bool,
    pub restoration_count: i64,
}
