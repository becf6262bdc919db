//! `detect`, `run`, `doctor`, the settings file, the sources and the services, through the binary.

mod accuracy;
mod containers;
mod demo;
mod doctor;
mod files;
mod flags;
mod guest;
mod inputs;
mod live;
mod roi;
mod service;
mod settings;
mod streams;
#[path = "../support/mod.rs"]
mod support;

use support::scene;
