//! TLS, and which certificates a URL trusts.

use std::{error::Error, io, sync::Arc};

use rustls::{
    AlertDescription, CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore,
    SignatureScheme,
    client::{
        WebPkiServerVerifier,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime, pem::PemObject},
};
use tokio::net::TcpStream;
use tokio_rustls::{TlsConnector, client::TlsStream};

use crate::{Failure, FailureKind};

#[derive(Clone)]
pub(crate) struct Tls {
    config: ClientConfig,
    verifier: Verifier,
    /// The first host of the URL that is no IP address.
    host_name: Option<ServerName<'static>>,
}

fn invalid(message: String) -> Failure {
    Failure::new(FailureKind::Invalid, message)
}

/// The path is not quoted, since a misplaced password could be anywhere in a URL.
fn unreadable(option: &str, error: impl Error) -> Failure {
    invalid(format!(
        "cannot read the Redis URL's {option} file: {error}; check its path, and that it is in \
         PEM form"
    ))
}

fn read_certificates(option: &str, path: &str) -> Result<Vec<CertificateDer<'static>>, Failure> {
    let certificates: Result<Vec<_>, _> =
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect);
    let none = rustls::pki_types::pem::Error::NoItemsFound;
    certificates
        .and_then(|all| if all.is_empty() { Err(none) } else { Ok(all) })
        .map_err(|error| unreadable(option, error))
}

#[cfg(feature = "ring")]
fn provider() -> Result<Arc<CryptoProvider>, Failure> {
    use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

    #[allow(
        deprecated,
        reason = "it lacks post-quantum key exchange, and the program may choose another"
    )]
    let ring = || rustls::crypto::ring::default_provider();
    // Only one caller installs it, since a child of `fork` would wait for ever on an installation
    // that its parent had begun. Relaxed: the flag guards no data.
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if !HAS_BEGUN.swap(true, Relaxed) {
        let _ = ring().install_default();
    }
    Ok(CryptoProvider::get_default().cloned().unwrap_or_else(|| ring().into()))
}

#[cfg(not(feature = "ring"))]
fn provider() -> Result<Arc<CryptoProvider>, Failure> {
    let message = "a rediss URL needs a rustls provider; call `install_default` on one first, or \
                   turn on the feature `ring` of admit-redis";
    CryptoProvider::get_default().cloned().ok_or_else(|| invalid(message.into()))
}

impl Tls {
    /// The paths are those of PEM files, or are empty. `hosts` are the URL's.
    pub(crate) fn new<'a>(
        hosts: impl Iterator<Item = &'a str>,
        ca: &str,
        cert: &str,
        key: &str,
    ) -> Result<Self, Failure> {
        let given = if ca.is_empty() { Vec::new() } else { read_certificates("ca", ca)? };
        let (provider, mut roots) = (provider()?, RootCertStore::empty());
        roots.add_parsable_certificates(if ca.is_empty() {
            rustls_native_certs::load_native_certs().certs
        } else {
            given.clone()
        });
        let usual =
            WebPkiServerVerifier::builder_with_provider(roots.into(), Arc::clone(&provider))
                .build();
        let usual = usual.map_err(|_| {
            invalid(
                "a rediss URL has no certificate to trust; install the system's, or give the \
                 option ca"
                    .into(),
            )
        })?;
        let names =
            Vec::from_iter(hosts.filter_map(|host| ServerName::try_from(host.to_owned()).ok()));
        let host_name = names.iter().find(|name| matches!(name, ServerName::DnsName(_))).cloned();

        let verifier = Verifier { usual, given, names };
        let config =
            ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = config.map_err(|error| {
            invalid(format!("the rustls provider cannot be used: {error}; install another"))
        })?;
        let config =
            config.dangerous().with_custom_certificate_verifier(Arc::new(verifier.clone()));
        let config = match cert {
            "" => config.with_no_client_auth(),
            _ => {
                let key =
                    PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable("key", error))?;
                config
                    .with_client_auth_cert(read_certificates("cert", cert)?, key)
                    .map_err(|error| unreadable("key", error))?
            }
        };
        Ok(Self { config, verifier, host_name })
    }

    pub(crate) async fn connect(
        &self,
        host: &str,
        stream: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let own = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        // A server may choose its certificate by the name that it is sent, and no address is sent.
        let name = self
            .host_name
            .clone()
            .filter(|_| matches!(own, ServerName::IpAddress(_)))
            .unwrap_or(own.clone());
        let (mut config, mut verifier) = (self.config.clone(), self.verifier.clone());
        verifier.names.push(own);
        config.dangerous().set_certificate_verifier(Arc::new(verifier));
        TlsConnector::from(Arc::new(config)).connect(name, stream).await
    }
}

/// The remedy for an error that TLS itself has found.
pub(crate) fn remedy(error: &io::Error) -> Option<&'static str> {
    use AlertDescription::{BadCertificate, CertificateExpired, CertificateRequired, UnknownCA};
    Some(match error.get_ref()?.downcast_ref()? {
        rustls::Error::InvalidCertificate(_) => "check the URL's host, and its option ca",
        rustls::Error::InvalidMessage(_) => {
            "it does not seem to use TLS, so start the URL with redis"
        }
        rustls::Error::AlertReceived(
            BadCertificate | CertificateExpired | CertificateRequired | UnknownCA,
        ) => {
            "it wants a client's certificate that it trusts, so check the URL's options cert and \
             key"
        }
        _ => return None,
    })
}

/// The usual checks, and two more ways to pass them.
#[derive(Clone, Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    /// The certificates in `ca`. A server that shows one of these very ones needs no issuer and no
    /// name.
    given: Vec<CertificateDer<'static>>,
    /// The node's own host, and those in the URL. Cluster and Sentinel announce a node by its
    /// address, while its certificate may name only the service.
    names: Vec<ServerName<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{Expired, ExpiredContext, NotValidYet, NotValidYetContext};
        let verify =
            |name: &ServerName<'_>| self.usual.verify_server_cert(shown, issuers, name, ocsp, now);
        verify(name).or_else(|error| match error {
            // The dates are checked before anything else.
            rustls::Error::InvalidCertificate(
                Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. },
            ) => Err(error),
            _ if self.given.iter().any(|given| given == shown) => {
                Ok(ServerCertVerified::assertion())
            }
            _ => self.names.iter().find_map(|name| verify(name).ok()).ok_or(error),
        })
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls12_signature(message, certificate, signed)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        self.usual.verify_tls13_signature(message, certificate, signed)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
