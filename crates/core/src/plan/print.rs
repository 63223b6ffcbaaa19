//! Plans as text.

use std::fmt::{self, Display, Formatter};

use super::{Code, Level, Opaque, Pattern, Plan, Rows, Work};

impl Display for Pattern {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let dims: Vec<_> =
            self.dims.iter().map(|dim| format!("{}×{}", dim.extent, dim.stride)).collect();
        write!(f, "[{}]", dims.join(", "))?;
        if self.offset != 0 {
            write!(f, "{:+}", self.offset)?;
        }
        self.shifts
            .iter()
            .try_for_each(|shift| write!(f, "+scalar{}×{}", shift.scalar, shift.dim.stride))
    }
}

impl Display for Rows {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        write!(f, "{}×({})×{}", self.outer, self.length, self.inner)
    }
}

impl Display for Work {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Map(count) => write!(f, "map {count}"),
            Self::Reduce(rows) => write!(f, "reduce {rows}"),
            Self::Product(product) => {
                let [batch, rows, columns, depth] = product.sizes();
                let windows = product.left.patches.or(product.right.patches);
                let name = match windows {
                    Some(_) if product.tiled => "tiled conv",
                    Some(_) => "conv",
                    None => "matmul",
                };
                let batch = if batch > 1 { format!("{batch} of ") } else { String::new() };
                write!(f, "{name} {batch}{rows}×({depth})×{columns}")
            }
            Self::Opaque(Opaque::Scan(rows), _) => write!(f, "scan {rows}"),
            Self::Opaque(Opaque::Sort(rows), _) => write!(f, "sort {rows}"),
            Self::Opaque(Opaque::Scatter { rows, .. }, _) => write!(f, "scatter {rows}"),
            Self::Opaque(Opaque::Tiles(transform), _) => {
                write!(
                    f,
                    "{:?} {} tiles {}",
                    transform.role,
                    if transform.to_tiles { "to" } else { "from" },
                    transform.plane()
                )
            }
            Self::Opaque(Opaque::Custom(kernel), _) => write!(f, "kernel {}", kernel.name()),
        }
    }
}

impl Display for Plan {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let moved: usize = self.kernels.iter().map(|kernel| self.bytes_moved(kernel)).sum();
        let peak: usize = self.slots.iter().map(|slot| slot.bytes).sum();
        writeln!(
            f,
            "{} kernels, {moved} bytes moved, {peak} bytes at the peak",
            self.kernels.len()
        )?;
        let name = |id: usize| format!("v{id}@{}", self.slot_of[id]);
        for kernel in &self.kernels {
            let operands: Vec<_> = kernel.operands().into_iter().map(name).collect();
            writeln!(f, "{} {}", kernel.work, operands.join(" "))?;
            for (register, step) in kernel.program.iter().enumerate() {
                let level = if step.level == Level::Row { "row " } else { "" };
                write!(f, "    {level}r{register} = ")?;
                match &step.code {
                    Code::Load(source, pattern) => writeln!(f, "{}{pattern}", name(*source))?,
                    Code::Gather(source, address) => writeln!(f, "{}[r{address}]", name(*source))?,
                    Code::Index(pattern) => writeln!(f, "index {pattern}")?,
                    code => writeln!(f, "{code:?}")?,
                }
            }
            for store in &kernel.stores {
                writeln!(f, "    {} = r{}", name(store.value), store.register)?;
            }
        }
        Ok(())
    }
}
