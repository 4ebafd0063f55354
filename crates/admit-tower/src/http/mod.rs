//! HTTP and gRPC: one service, with two ways to say no.

mod admitted;
mod body;
mod ending;
mod grpc;
mod layer;
mod plain_text;
mod service;
mod settings;

pub use self::{
    body::ResponseBody,
    ending::Ending,
    layer::{GrpcLayer, HttpLayer},
    service::{HttpFuture, HttpService},
};
