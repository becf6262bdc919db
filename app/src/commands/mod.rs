//! One module for each subcommand, with its `run` function, and what several of them share.

mod alerts;
pub mod bench;
pub mod cameras;
pub mod compile;
pub mod demo;
pub mod detect;
pub mod doctor;
pub mod inspect;
mod latency_samples;
pub mod listing;
pub mod password;
mod pipeline_config;
pub mod run;
mod servers;
mod shared_models;
mod supervisor;
