//! Every vendor's simulated hardware, behind one function.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use stallscope_protocol::user_input::nearest;
use stallscope_sim::{Error, Overrides, Scenario, Simulator, amdgpu, hexagon};

use crate::commands::UsageError;

/// Moves the hardware on by a time. False once its workload has ended.
pub type Step = Box<dyn FnMut(Duration) -> Result<bool>>;

/// Each built-in scenario's name and description.
pub fn scenarios() -> Vec<(&'static str, String)> {
    let others = amdgpu::scenarios().chain(hexagon::scenarios()).map(|(name, text)| (name, text.to_owned()));
    Scenario::builtins().chain(others).collect()
}

/// Builds it under `sysroot`, and says what it is.
pub fn start(scenario: &Path, sysroot: &Path) -> Result<(Step, String)> {
    let is_wanted = |(name, _): &(&str, &str)| Path::new(name) == scenario;
    if let Some((name, text)) = amdgpu::scenarios().find(is_wanted) {
        let mut gpu = amdgpu::start(name, sysroot)?;
        return Ok((Box::new(move |time| Ok(gpu.advance(time).map(|()| true)?)), format!("an AMD GPU: {text}")));
    }
    if let Some((name, text)) = hexagon::scenarios().find(is_wanted) {
        let mut board = hexagon::start(name, sysroot)?;
        return Ok((Box::new(move |time| Ok(board.advance(time).map(|()| true)?)), format!("a Hexagon DSP: {text}")));
    }
    let found = match Scenario::named(scenario, &Overrides::default()) {
        Err(Error::Unknown(_)) => {
            let wrong = scenario.to_string_lossy();
            let names = nearest(&wrong, scenarios().into_iter().map(|(name, _)| name), 3).join(", ");
            bail!(UsageError(format!("{wrong:?} is neither a file nor a built-in scenario; the nearest are {names}")));
        }
        found => found?,
    };
    let mut simulator = Simulator::new(&found, sysroot)?;
    let step = move |time| {
        simulator.step(time)?;
        ensure!(simulator.forbidden_accesses() == 0, "the agent read an address that would have wedged a real card");
        Ok(!simulator.finished())
    };
    Ok((Box::new(step), format!("a {}: {}", found.chip(), found.description())))
}
