//! `wgrad devices`.

use anyhow::Result;
use serde_json::json;

use crate::Common;

pub fn run(common: &Common) -> Result<()> {
    let auto = wgrad::device("auto")?.to_string();
    let mark = |name: &str| if name == auto { "  <- auto" } else { "" };
    for adapter in wgrad::adapters() {
        let name = format!("gpu:{}", adapter.index);
        let row = json!({
            "device": name, "auto": name == auto, "name": adapter.name, "kind": adapter.kind.to_string(), "api": adapter.api,
            "driver": adapter.driver, "subgroups": adapter.subgroups, "cooperative_matrix": adapter.cooperative_matrix,
            "timestamps": adapter.timestamps, "max_tensor_bytes": adapter.max_tensor_bytes, "max_bindings": adapter.max_bindings,
            "workgroup_bytes": adapter.workgroup_bytes,
        });
        let features = [
            adapter.subgroups.map(|[least, most]| {
                if least == most {
                    format!("subgroups of {most}")
                } else {
                    format!("subgroups of {least} to {most}")
                }
            }),
            adapter.cooperative_matrix.map(|side| format!("f16 matrices of {side}×{side}")),
            adapter.timestamps.then(|| "timestamps".to_owned()),
        ];
        let features = features
            .into_iter()
            .flatten()
            .reduce(|list, next| format!("{list}, {next}"))
            .unwrap_or("none".into());
        let mebibytes = adapter.max_tensor_bytes >> 20;
        let kibibytes = adapter.workgroup_bytes >> 10;
        let limits = format!(
            "{mebibytes} MiB a tensor, {} buffers a kernel, {kibibytes} KiB a workgroup",
            adapter.max_bindings
        );
        common.print(
            &row,
            format_args!(
                "{name:<10} {adapter}{}\n{:<10} features: {features}\n{:<10} limits: {limits}",
                mark(&name),
                "",
                ""
            ),
        )?;
    }
    for name in ["cpu", "reference"] {
        let device = wgrad::device(name)?;
        let row = json!({"device": name, "auto": name == auto, "name": device.description()});
        common.print(&row, format_args!("{name:<10} {}{}", device.description(), mark(name)))?;
    }
    Ok(())
}
