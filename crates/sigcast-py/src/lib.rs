//! The Python interface. The `///` comments are its docstrings, and `python/sigcast` has its types.

mod command;
mod convert;
mod error;
mod flow;
mod group;
mod key;
mod lock;
mod log;
mod message;
mod receipt;
mod trust;

#[pyo3::pymodule(name = "_sigcast")]
mod module {
    #[pymodule_export]
    use crate::command::{
        CommandPublicKey, CommandSecretKey, CommandSigner, CommandVerdict, CommandVerifier,
    };
    #[pymodule_export]
    use crate::flow::{Signer, Verdict, Verifier};
    #[pymodule_export]
    use crate::group::{
        Group, GroupIssuer, GroupMember, GroupSigner, GroupTrustee, GroupVerdict, GroupVerifier,
    };
    #[pymodule_export]
    use crate::key::{ForwardKey, PublicKey, SecretKey};
    #[pymodule_export]
    use crate::log::{LogEvidence, LogFinding, LogReport, LogSigner, LogVerifier};
    #[pymodule_export]
    use crate::message::{MessageSigner, MessageVerdict, MessageVerifier};
    #[pymodule_export]
    use crate::receipt::{Receipt, ReceiptIssuer, ReceiptVerdict, Request};
    #[pymodule_export]
    use crate::trust::TrustList;

    #[pymodule_export]
    #[allow(non_upper_case_globals)]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
