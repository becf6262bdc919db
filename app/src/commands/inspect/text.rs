//! The inspection as tables.

use std::io::{Result, Write};

use pisight_inference::report::{CommandReport, Report};

use super::report::{CompiledModelReport, Inspection, UnsupportedOperator};

/// For each phase. `--json` prints all commands.
const MAX_PRINTED_COMMANDS: usize = 8;

pub fn print_tables(inspection: &Inspection, out: &mut impl Write) -> Result<()> {
    if !inspection.operator_counts.is_empty() {
        writeln!(out, "ONNX operator        uses  unsupported")?;
        for (kind, use_count) in &inspection.operator_counts {
            let unsupported =
                inspection.unsupported_operators.iter().filter(|it| it.operator == *kind);
            writeln!(out, "{kind:20} {use_count:4}  {:11}", unsupported.count())?;
        }
        writeln!(out)?;
    }
    for UnsupportedOperator { operator, name, reason } in &inspection.unsupported_operators {
        writeln!(out, "{operator} {name}: {reason}")?;
    }
    let Some(compiled) = &inspection.compiled else { return Ok(()) };
    for index in 0..compiled.plan.phases.len() {
        print_phase(&compiled.plan, index, out)?;
    }
    print_summary(compiled, out)
}

fn print_phase(plan: &Report, index: usize, out: &mut impl Write) -> Result<()> {
    let phase = &plan.phases[index];
    let command_count: usize = phase.tasks.iter().map(Vec::len).sum();
    writeln!(
        out,
        "Phase {index}: tasks {}, commands {command_count}; each worker's scratch {} KB, working set {} KB",
        phase.tasks.len(),
        phase.scratch_bytes.div_ceil(1000),
        phase.working_set_bytes.div_ceil(1000),
    )?;
    for layer_index in phase.layers.clone() {
        let layer = &plan.layers[layer_index];
        let location = match plan.buffers.iter().find(|buffer| buffer.layer == Some(layer_index)) {
            Some(buffer) => format!("{:?} until phase {}", buffer.bytes, buffer.phases.end - 1),
            None => "ring".into(),
        };
        let flags = [(layer.int8, " int8"), (layer.is_sparse, " gated")]
            .map(|(is_set, flag)| if is_set { flag } else { "" });
        let description = format!("{}{} of {:?}", layer.operation, flags.concat(), layer.sources);
        let shape = layer.shape.map(|dimension| dimension.to_string()).join("x");
        writeln!(out, "  {layer_index:4}  {shape:12} {description:56} {location}")?;
    }
    let task = phase.tasks.first().map_or(&[][..], Vec::as_slice);
    let format_command =
        |CommandReport { layer, rows, .. }: &CommandReport| format!("{layer}[{rows:?}]");
    let printed: Vec<_> = task.iter().take(MAX_PRINTED_COMMANDS).map(format_command).collect();
    let ellipsis = if task.len() > printed.len() { " ..." } else { "" };
    writeln!(out, "  first task, as layer[rows]: {}{ellipsis}\n", printed.join(" "))
}

fn print_summary(compiled: &CompiledModelReport, out: &mut impl Write) -> Result<()> {
    let CompiledModelReport { classes, is_calibrated, kernels, precision, plan } = compiled;
    let Report { width, height, workers, .. } = plan;
    let dense_layers = plan.layers.iter().filter(|layer| !layer.is_sparse);
    let mac_count: usize = dense_layers.map(|layer| layer.mac_count).sum();
    let working_set = plan.phases.iter().map(|phase| phase.working_set_bytes).max();
    let setup = format!("{width}x{height}, {precision}, {kernels} kernels, threads: {workers}");
    writeln!(out, "Setup          {setup}")?;
    writeln!(out, "Classes        {}: {}", classes.len(), classes.join(", "))?;
    writeln!(out, "Calibrated     {}", if *is_calibrated { "yes" } else { "no" })?;
    writeln!(out, "Multiply-adds  {} M, and the gated layers", mac_count / 1_000_000)?;
    writeln!(out, "Repeated work  {:.1}%, at the edges of bands", 100.0 * plan.repeated_work)?;
    writeln!(out, "Imbalance      {:.1}%, between workers", 100.0 * plan.imbalance)?;
    writeln!(out, "Working set    {} bytes at most", working_set.unwrap_or(0))?;
    writeln!(out, "Weights        {} bytes", plan.weight_bytes)?;
    writeln!(out, "Inputs         {} bytes", plan.input_bytes)?;
    writeln!(out, "Arena          {} bytes", plan.arena_bytes)
}
