//! A headless X server, with simulated keyboard input.

use std::process::Command;
use std::time::Duration;

use image::RgbImage;

use super::{ChildProcess, create_ffmpeg_command, run_expecting_success, wait_until};

pub struct Desktop {
    pub display: String,
    size: (u32, u32),
    server: ChildProcess,
}

impl Desktop {
    pub fn start(size: (u32, u32)) -> Self {
        let options =
            format!("-displayfd 1 -screen 0 {}x{}x24 -nolisten tcp -noreset", size.0, size.1);
        let server = ChildProcess::start(Command::new("Xvfb").args(options.split(' ')));
        let display_number =
            wait_until("Xvfb", || server.stdout().lines().next().map(str::to_owned));
        Self { display: format!(":{display_number}"), size, server }
    }

    /// Returns once the window manager is running.
    pub fn start_window_manager(&self) -> ChildProcess {
        let mut command = Command::new("evilwm");
        let manager =
            ChildProcess::start(command.args(["-fn", "fixed", "-display", &self.display]));
        wait_until("the window manager", || {
            let mut xdotool = Command::new("xdotool");
            let output = xdotool.env("DISPLAY", &self.display).arg("get_desktop").output().unwrap();
            output.status.success().then_some(())
        });
        manager
    }

    /// Runs an xdotool command on pisight's window.
    pub fn run_window_action(&self, command: &str) -> String {
        let mut xdotool = Command::new("xdotool");
        xdotool.env("DISPLAY", &self.display).args(["search", "--sync", "--name", "pisight"]);
        run_expecting_success(xdotool.args(command.split(' ')))
    }

    pub fn press_key(&self, key: &str) {
        self.run_window_action("windowfocus --sync %1");
        run_expecting_success(
            Command::new("xdotool").env("DISPLAY", &self.display).args(["key", key]),
        );
    }

    pub fn take_screenshot(&self) -> RgbImage {
        let mut command = create_ffmpeg_command();
        command.args(["-f", "x11grab", "-draw_mouse", "0", "-i", &self.display]);
        let output = command.args("-frames:v 1 -pix_fmt rgb24 -f rawvideo -".split(' ')).output();
        RgbImage::from_raw(self.size.0, self.size.1, output.unwrap().stdout).unwrap()
    }

    pub fn is_static(&self) -> bool {
        let previous = self.take_screenshot();
        std::thread::sleep(Duration::from_millis(300));
        previous == self.take_screenshot()
    }
}

impl Drop for Desktop {
    /// Uses SIGTERM, because SIGKILL would leave the server's socket file.
    fn drop(&mut self) {
        self.server.send_signal(rustix::process::Signal::TERM);
        self.server.wait();
    }
}
