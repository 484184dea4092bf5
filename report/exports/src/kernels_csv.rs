//! A row for each kernel dispatch, with rocprof's column names.

use crate::Export;
use crate::dispatches::{Dispatch, Dispatches};
use crate::labels::Spellings;
use crate::output::Output;
use omnitrace_analysis::text_field;
use omnitrace_events::{Event, Sink};
use std::io::{self, Write};

const HEADER: &str = "Dispatch_ID,GPU_ID,Queue_ID,PID,TID,Grid_Size,Workgroup_Size,LDS_Per_Workgroup,\
                      Scratch_Per_Workitem,Arch_VGPR,Accum_VGPR,SGPR,Wave_Size,Kernel_Name,Start_Timestamp,\
                      End_Timestamp,Correlation_ID\n";

pub struct KernelsCsv<'a> {
    output: Output<'a>,
    dispatches: Dispatches,
    names: Spellings,
    rows: u64,
}

impl<'a> KernelsCsv<'a> {
    pub fn new(destination: &'a mut dyn Write) -> Self {
        let mut output = Output::new(destination);
        output.text(HEADER);
        let names = Spellings::new(|name| format!(",\"{}\"", text_field(name.text()).replace('"', "\"\"")));
        Self { output, dispatches: Dispatches::default(), names, rows: 0 }
    }
}

fn fields(output: &mut Output, figures: &[Option<u64>]) {
    for figure in figures {
        output.text(",");
        if let Some(figure) = *figure {
            output.number(figure);
        }
    }
}

impl Sink for KernelsCsv<'_> {
    fn accept(&mut self, event: Event<'_>) {
        let Event::Slices { track, edges, details } = event else { return };
        self.dispatches.ended(track, edges, details, |Dispatch { name, start, figures }, end| {
            let [device, queue, thread_and_resources @ .., correlation] = figures;
            fields(self.output.number(self.rows), &[device, queue, Some(track.task().pid.into())]);
            fields(&mut self.output, &thread_and_resources);
            fields(self.output.text(self.names.of(name)), &[Some(start.0), Some(end.0), correlation]);
            self.output.end("\n");
            self.rows += 1;
        });
    }
}

impl Export for KernelsCsv<'_> {
    fn finish(self: Box<Self>) -> io::Result<Vec<String>> {
        self.output.finish()?;
        Ok(Vec::from_iter((self.rows == 0).then(|| "there are no GPU kernels, so the table has no rows".to_owned())))
    }
}
