//! The `wgrad` command. Results go to standard output, and progress to standard error.

/// `eprintln!`, without its panic if whoever read standard error has gone.
macro_rules! note {
    ($($text:tt)*) => {
        drop(std::io::Write::write_fmt(&mut std::io::stderr(), format_args!("{}\n", format_args!($($text)*))))
    };
}

mod bench;
mod check;
mod devices;
mod export;
mod folder;
mod formats;
mod models;
mod predict;
mod run;
mod settings;
mod summary;
mod train;
mod tune;
mod workloads;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, anyhow};
use clap::{Parser, Subcommand};
use wgrad::train::World;

/// What a shell gives for a program that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Train neural networks on any GPU.
#[derive(Parser)]
#[command(name = "wgrad", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Args)]
struct Common {
    /// auto, cpu, gpu, gpu:N, reference or checked:DEVICE [default: auto]
    #[arg(long, global = true, env = "WGRAD_DEVICE")]
    device: Option<String>,
    /// Print one JSON object a line
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// List the adapters, and say which device `auto` picks
    Devices,
    /// Train a model; with no flags, a small CNN on the embedded digits
    Train(Box<train::Args>),
    /// Print a run's predictions for new input, as CSV
    Predict(predict::Args),
    /// Write a run's model as ONNX
    Export(export::Args),
    /// Run the conformance cases on a device
    Check(check::Args),
    /// Time training steps and kernels; by default on the CPU beside the GPU
    Bench(bench::Args),
    /// Time and check the kernel variants on this GPU, and save the winners
    Tune(workloads::Selection),
}

impl Common {
    fn device_name(&self) -> &str {
        self.device.as_deref().filter(|name| !name.is_empty()).unwrap_or("auto")
    }

    /// Prints one result, in the form that was asked for.
    fn print(
        &self,
        json: impl std::fmt::Display,
        text: impl std::fmt::Display,
    ) -> std::io::Result<()> {
        if self.json {
            writeln!(std::io::stdout(), "{json}")
        } else {
            writeln!(std::io::stdout(), "{text}")
        }
    }

    /// Prints a line that only people read.
    fn print_text(&self, text: impl std::fmt::Display) -> std::io::Result<()> {
        if self.json { Ok(()) } else { writeln!(std::io::stdout(), "{text}") }
    }
}

/// Runs `f`, and turns a panic into an error. The library panics on misuse, which input can cause.
fn without_panic<T>(f: impl FnOnce() -> Result<T>) -> Result<T> {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)).unwrap_or_else(|payload| {
        let message = payload
            .downcast_ref::<String>()
            .map(String::as_str)
            .or_else(|| payload.downcast_ref::<&str>().copied());
        Err(anyhow!("{}", message.unwrap_or("an internal check failed")))
    })
}

fn main() -> ExitCode {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: there is no other thread yet. With no desktop to ask, Mesa's layer for choosing
        // a device prints errors that are not ours.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    let Cli { command, common } = Cli::parse();
    std::panic::set_hook(Box::new(|_| {}));
    let mut world = World::default();
    let outcome = without_panic(|| match command {
        Command::Devices => devices::run(&common).map(|()| true),
        Command::Train(args) => {
            world = World::join()?;
            train::run(&common, &args, &world).map(|()| true)
        }
        Command::Predict(args) => predict::run(&common, &args).map(|()| true),
        Command::Export(args) => export::run(&common, &args).map(|()| true),
        Command::Check(args) => check::run(&common, &args),
        Command::Bench(args) => bench::run(&common, &args),
        Command::Tune(selection) => tune::run(&common, &selection),
    });
    match outcome {
        Ok(true) => return ExitCode::SUCCESS,
        Ok(false) => {}
        Err(error) if !world.should_report(error.root_cause()) => {}
        // Whoever reads the output has seen enough.
        Err(error)
            if error
                .downcast_ref::<std::io::Error>()
                .is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) => {}
        Err(ref error)
            if let Some(wgrad::Error::Interrupted { checkpoint }) = error.downcast_ref() =>
        {
            let folder = checkpoint.parent().unwrap_or(checkpoint).display();
            note!("{error}: go on with `wgrad train --out {folder} --resume`");
            return ExitCode::from(INTERRUPTED);
        }
        Err(error) => note!("error: {}", format!("{error:#}").replace('\n', " ")),
    }
    ExitCode::FAILURE
}
