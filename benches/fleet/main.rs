//! The benchmarks of `docs/performance.md`. Each prints its figures beside their limits.

mod arrivals;
mod capacity;
mod charts;
mod churn;
mod floor;
mod hub;
mod many;
mod operator;
mod plain;
mod real;
mod report;
mod rig;
mod scale;
mod simulated;
mod tunnels;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

#[derive(Parser)]
struct Arguments {
    #[command(subcommand)]
    benchmark: Benchmark,
    #[command(flatten)]
    operator: operator::Options,
    /// Cargo passes this.
    #[arg(long, hide = true, global = true)]
    bench: bool,
}

#[derive(Subcommand)]
enum Benchmark {
    /// 1,000 ConfigMaps to 4 real API servers, against a plain client
    Real,
    /// 300,000 copies on 1,000 simulated members
    Scale,
    /// The same with a tenth of the objects, and with a tenth of the members
    Growth,
    /// 50,000 objects on 2 simulated members
    Many,
    /// 20,000 objects in one pod, and then in four shards
    Shards,
    /// 10,000 simulated members with 10 objects each
    Wide,
    /// A chart of 30 resources on 100 simulated members, against plain runs of Helm
    Charts,
    /// Real members through relays against the direct way, and 1,000 tunnels to simulated members
    Tunnels,
    /// `byCapacity` on 100 simulated members of 100 nodes and 3,000 pods each
    Capacity,
    /// Objects and members come and go, and nothing may keep growing
    Churn {
        #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u64).range(4..))]
        minutes: u64,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<ExitCode> {
    let Arguments { benchmark, operator, .. } = Arguments::parse();
    let mut report = report::Report::default();
    fleetsync::raise_file_limit();
    match benchmark {
        Benchmark::Real => real::run(&operator, &mut report).await,
        Benchmark::Scale => scale::run(&operator, &mut report).await,
        Benchmark::Growth => scale::growth(&operator, &mut report).await,
        Benchmark::Many => many::run(&operator, &mut report).await,
        Benchmark::Shards => many::shards(&operator, &mut report).await,
        Benchmark::Wide => scale::wide(&operator, &mut report).await,
        Benchmark::Charts => charts::run(&operator, &mut report).await,
        Benchmark::Tunnels => tunnels::run(&operator, &mut report).await,
        Benchmark::Capacity => capacity::run(&operator, &mut report).await,
        Benchmark::Churn { minutes } => churn::run(&operator, minutes, &mut report).await,
    }?;
    Ok(report.exit_code())
}
