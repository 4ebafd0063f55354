//! The layers, between real servers and clients on loopback.

mod adaptive;
mod example;
mod grpc;
mod http;
mod plain;
mod support;
