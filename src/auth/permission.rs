//! Permissions as types. A service method that takes an [`Authorized`] cannot be called without the
//! check, and its caller can make that check before it parses a body.

use super::Principal;
use crate::{error::Result, model::key::Scope};
use std::{marker::PhantomData, ops::Deref};

pub trait Permission: Send + Sync {
    fn check_principal(principal: &Principal) -> Result<()>;
}

/// A principal that has the permission `P`.
pub struct Authorized<P>(Principal, PhantomData<P>);

impl<P: Permission> Authorized<P> {
    pub fn new(principal: Principal) -> Result<Self> {
        P::check_principal(&principal)?;
        Ok(Self(principal, PhantomData))
    }
}

impl<P> Deref for Authorized<P> {
    type Target = Principal;

    fn deref(&self) -> &Principal {
        &self.0
    }
}

pub struct Administer;

impl Permission for Administer {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_admin()
    }
}

pub struct Publish;

impl Permission for Publish {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_tenant_scope(Scope::Publish)
    }
}

pub struct ManageTenant;

impl Permission for ManageTenant {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_tenant_scope(Scope::Manage)
    }
}

pub struct ReadTenant;

impl Permission for ReadTenant {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_tenant_scope(Scope::Read)
    }
}

/// A key that is bound to a consumer has it too, for that consumer's endpoints.
pub struct ManageEndpoints;

impl Permission for ManageEndpoints {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_scope(Scope::Manage)
    }
}

/// A key that is bound to a consumer has it too, for that consumer's endpoints.
pub struct ReadEndpoints;

impl Permission for ReadEndpoints {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_scope(Scope::Read)
    }
}

pub struct ReadConsent;

impl Permission for ReadConsent {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal
            .require_scope(Scope::Consent)
            .or_else(|_| principal.require_scope(Scope::Read))
    }
}

pub struct SubmitReceipts;

impl Permission for SubmitReceipts {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_scope(Scope::Receipts)
    }
}

pub struct ReadMetrics;

impl Permission for ReadMetrics {
    fn check_principal(principal: &Principal) -> Result<()> {
        principal.require_scope(Scope::Metrics)
    }
}
