//! How `plan`, `simulate` and `bench` give their results.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use clap::Args;
use serde_json::Value;
use sigcast_io::{console, files};
use sigcast_lab::page::{Chart, Page, tabulate};

use crate::output::{allow_closed_pipe, print, write_file};

#[derive(Args)]
pub struct ResultFlags {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
    /// Also write the result as one self-contained web page with charts
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

/// Why a plan cannot be met.
pub struct Objection {
    /// The flag whose value is in the way.
    pub flag: &'static str,
    pub cause: String,
}

impl ResultFlags {
    /// Fails now if the page could not be written later.
    pub fn check<'a>(&'a self, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        ensure!(
            !files::is_standard(path),
            "--html takes a file, since the result goes to standard output"
        );
        files::ensure_distinct(inputs, [&**path]).and_then(|()| files::ensure_writable(path))
    }

    /// Prints an object, whose keys end in their units. The charts are made only for a page.
    pub fn give(
        &self,
        title: &str,
        mut result: Value,
        charts: impl FnOnce() -> Result<Vec<Chart>>,
    ) -> Result<()> {
        let mut table = Vec::new();
        tabulate(&result, 0, &mut table);
        let page = || Ok(Page { title: title.into(), charts: charts()?, table: table.clone() });
        self.write_page(page)?;
        let width = table.iter().map(|row| row[0].len() + 2).max().unwrap_or(0);
        let lines = table.iter().map(|row| {
            format!("{:<width$}{}", row[0], console::printable(&row[1])).trim_end().to_owned()
        });
        result["version"] = 1.into();
        let text = if self.json { format!("{result:#}") } else { Vec::from_iter(lines).join("\n") };
        allow_closed_pipe(print(text).map_err(Into::into))
    }

    /// Prints a plan, and then fails if there is an objection to it.
    pub fn give_plan(
        &self,
        title: &str,
        mut plan: Value,
        objection: Option<Objection>,
        charts: impl FnOnce() -> Vec<Chart>,
    ) -> Result<()> {
        let mut reason = None;
        if let Some(Objection { flag, cause }) = objection {
            plan["constraint"] = flag.into();
            plan["reason"] =
                reason.insert(format!("{flag} cannot be met: {cause}")).as_str().into();
        }
        self.give(title, plan, || Ok(charts()))?;
        reason.map_or(Ok(()), |reason| bail!(reason))
    }

    pub fn write_page(&self, page: impl FnOnce() -> Result<Page>) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        write_file(path, page()?.to_html()?.as_bytes())
    }
}
