//! Reading the workload files that a command is given, with its `--var` flags.

use std::path::Path;
use std::{fs, io};

use berth_file::{Surroundings, Variables, WorkloadFile, is_variable_name};

use crate::failure::Failure;
use crate::global::Global;

#[derive(clap::Args)]
pub(crate) struct WorkloadReader {
    /// What ${var.KEY} stands for in the file. May be repeated
    #[arg(long = "var", value_name = "KEY=VALUE", value_parser = assignment)]
    variables: Vec<(String, String)>,
}

impl WorkloadReader {
    /// Reads one file, where `-` is standard input.
    pub fn read(&self, path: &Path, global: &Global) -> Result<WorkloadFile, Failure> {
        Ok(self.read_all([path], global)?.remove(0))
    }

    /// Reads the files. A variable that no file uses is refused: it is a slip, or the file spells
    /// it as a shell does.
    pub fn read_all(
        &self,
        paths: impl IntoIterator<Item = impl AsRef<Path>>,
        global: &Global,
    ) -> Result<Vec<WorkloadFile>, Failure> {
        let variables: Variables = self.variables.iter().cloned().collect();
        let files = paths.into_iter().map(|path| read(path.as_ref(), &variables, global));
        let files = files.collect::<Result<Vec<_>, _>>()?;
        let is_used = |key| files.iter().any(|file| file.used_variables.contains(key));
        match variables.keys().find(|&key| !is_used(key)) {
            Some(key) => {
                Err(Failure::usage(format!("--var {key} is not used: no file has ${{var.{key}}}")))
            }
            None => Ok(files),
        }
    }
}

fn read(path: &Path, variables: &Variables, global: &Global) -> Result<WorkloadFile, Failure> {
    let directory = path.parent().unwrap_or(path);
    let with = Surroundings {
        namespace: global.namespace.as_ref(),
        home: global.home.as_ref(),
        variables,
        directory,
    };
    let (name, file) = if path == Path::new("-") {
        ("<stdin>".to_owned(), WorkloadFile::read(io::stdin(), with))
    } else {
        let opened = fs::File::open(path).map_err(Into::into);
        (path.display().to_string(), opened.and_then(|file| WorkloadFile::read(file, with)))
    };
    file.map_err(|error| Failure::bad_file(&name, error))
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(key, _)| is_variable_name(key));
    let (key, value) =
        parts.ok_or("write KEY=VALUE, with 1 to 64 letters, digits, `_` and `-` in KEY")?;
    Ok((key.to_owned(), value.to_owned()))
}
