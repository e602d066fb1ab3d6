//! What stands between an operator and a member in real networks, on loopback.

use std::{
    collections::BTreeSet,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use axum::{
    Router,
    body::{Body, to_bytes},
    extract::Request,
    serve::Listener,
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_rustls::{TlsAcceptor, server::TlsStream};

pub struct Tls(TcpListener, TlsAcceptor);

impl Listener for Tls {
    type Io = TlsStream<TcpStream>;
    type Addr = std::net::SocketAddr;

    async fn accept(&mut self) -> (Self::Io, Self::Addr) {
        loop {
            let (stream, address) = self.0.accept().await.unwrap();
            if let Ok(stream) = self.1.accept(stream).await {
                return (stream, address);
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<Self::Addr> {
        self.0.local_addr()
    }
}

impl Tls {
    /// Also gives its certificate for `name`, as `certificate-authority-data`.
    pub async fn bind(name: &str) -> (Self, String) {
        Self::bind_until(name, 4096).await
    }

    async fn bind_until(name: &str, last_year: i32) -> (Self, String) {
        let (mut params, key) =
            (rcgen::CertificateParams::new([name.into()]).unwrap(), rcgen::KeyPair::generate().unwrap());
        params.not_after = rcgen::date_time_ymd(last_year, 1, 1);
        let certificate = params.self_signed(&key).unwrap();
        let key = key.serialize_der().try_into().unwrap();
        #[expect(deprecated, reason = "the provider is ring, as it is for kube")]
        let tls = rustls::ServerConfig::builder().with_no_client_auth();
        let tls = tls.with_single_cert(vec![certificate.der().clone()], key).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        (Self(listener, Arc::new(tls).into()), BASE64_STANDARD.encode(certificate.pem()))
    }
}

/// Serves an API server under a path, with a CA and a server name of its own.
pub struct Front {
    /// The `cluster` of a kubeconfig.
    pub endpoint: Value,
    _server: JoinSet<()>,
}

impl Front {
    pub async fn to(upstream: &kube::Client) -> Self {
        Self::expiring(upstream, 4096).await
    }

    pub async fn expiring(upstream: &kube::Client, last_year: i32) -> Self {
        let ((listener, ca), upstream) = (Tls::bind_until("front.example.com", last_year).await, upstream.clone());
        let server = format!("https://{}/k8s/clusters/c", listener.local_addr().unwrap());
        let forward = async move |request: Request| {
            let (mut parts, body) = request.into_parts();
            parts.headers.remove("host");
            parts.headers.remove("authorization");
            let request = Request::from_parts(parts, to_bytes(body, usize::MAX).await.unwrap().into());
            upstream.send(request).await.unwrap().map(Body::new)
        };
        let routes = Router::new().nest("/k8s/clusters/c", Router::new().fallback(forward));
        let mut _server = JoinSet::new();
        _server.spawn(async move { axum::serve(listener, routes).await.unwrap() });
        Self {
            endpoint: json!({"server": server, "certificate-authority-data": ca, "tls-server-name": "front.example.com"}),
            _server,
        }
    }
}

type Logins = Arc<Mutex<BTreeSet<String>>>;

/// Speaks HTTP CONNECT and SOCKS5, and leads only to ports on loopback.
pub struct Proxy {
    pub address: SocketAddr,
    tunnels: Arc<AtomicUsize>,
    logins: Logins,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn start() -> Self {
        let (listener, tunnels) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::new(AtomicUsize::new(0)));
        let (address, counter, mut _server) = (listener.local_addr().unwrap(), tunnels.clone(), JoinSet::new());
        let logins = Logins::default();
        let seen = logins.clone();
        _server.spawn(async move {
            let mut open = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                counter.fetch_add(1, Relaxed);
                open.spawn(tunnel(client, seen.clone()));
            }
        });
        Self { address, tunnels, logins, _server }
    }

    /// Those of SOCKS5, as "user:password".
    pub fn logins(&self) -> Vec<String> {
        self.logins.lock().unwrap().iter().cloned().collect()
    }

    pub fn tunnels(&self) -> usize {
        self.tunnels.load(Relaxed)
    }
}

async fn read_counted(client: &mut TcpStream) -> std::io::Result<Vec<u8>> {
    let mut bytes = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut bytes).await.map(|_| bytes)
}

async fn tunnel(mut client: TcpStream, logins: Logins) -> std::io::Result<()> {
    let (port, granted): (u16, &[u8]) = if client.read_u8().await? == 5 {
        const PASSWORD: u8 = 2;
        if read_counted(&mut client).await?.contains(&PASSWORD) {
            client.write_all(&[5, PASSWORD]).await?;
            client.read_u8().await?;
            let login = [read_counted(&mut client).await?, read_counted(&mut client).await?].join(&b':');
            logins.lock().unwrap().insert(String::from_utf8(login).unwrap());
            client.write_all(&[1, 0]).await?;
        } else {
            client.write_all(&[5, 0]).await?;
        }
        let mut request = [0; 8];
        client.read_exact(&mut request).await?;
        assert_eq!(request, [5, 1, 0, 1, 127, 0, 0, 1]);
        (client.read_u16().await?, &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])
    } else {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head.push(client.read_u8().await?.into());
        }
        (head.split([' ', ':']).nth(2).unwrap().parse().unwrap(), b"HTTP/1.1 200 OK\r\n\r\n")
    };
    let mut server = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
    client.write_all(granted).await?;
    tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)
}
