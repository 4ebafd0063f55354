//! The layers, between real servers and clients on loopback.

mod example;
mod grpc;
mod http;
mod plain;
mod support;
