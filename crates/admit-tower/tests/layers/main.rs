//! The layers, between real servers and clients on loopback.

mod adaptive;
mod example;
mod gateway;
mod grpc;
mod http;
mod nesting;
mod plain;
mod rates;
mod scopes;
mod support;
