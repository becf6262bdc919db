"""Checks pisight's entities in a real Home Assistant core, through mosquitto on loopback.

usage: check_home_assistant.py PISIGHT

`make test-home-assistant` installs Home Assistant and runs this. Every discovery payload must pass the schema
of its platform with no unknown key, and every entity must get a state.
"""

import asyncio
import contextlib
import importlib
import json
import logging
import os
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from types import MappingProxyType
from typing import Any

from homeassistant import auth, bootstrap, config_entries, core, loader
from homeassistant.components import mqtt
from homeassistant.setup import async_setup_component

TIMEOUT_SECONDS = 120
SETTINGS = """
name = "house"
resolution = "640x360"
source = "test"
[camera.drive]
zone = ["Straße {{ 1 }}: 0,0 1,0 1,1 0,1"]
line = ["gate: 0.5,0 0.5,1: left=in,right=out"]
[camera.garden]
classes = ["person", "bird"]
"""


class LogCollector(logging.Handler):
    """Stores the warnings and errors of the MQTT integration."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


@contextlib.contextmanager
def start_process(arguments: list[str], directory: Path) -> Iterator[None]:
    environment = os.environ | {"PISIGHT_OFFLINE": "1", "STATE_DIRECTORY": str(directory)}
    with subprocess.Popen(arguments, cwd=directory, env=environment) as process:
        try:
            yield
        finally:
            process.terminate()


async def wait_until(description: str, condition: Callable[[], object]) -> None:
    for _ in range(TIMEOUT_SECONDS * 10):
        if condition():
            print(f"ok: {description}")
            return
        await asyncio.sleep(0.1)
    raise TimeoutError(f"timed out waiting until {description}")


async def start_home_assistant(directory: Path, port: int) -> core.HomeAssistant:
    """Sets up only the core and the MQTT integration, and opens no port."""
    (directory / "configuration.yaml").touch()
    hass = core.HomeAssistant(str(directory))
    hass.config.skip_pip = True
    loader.async_setup(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, {})
    assert await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth.auth_manager_from_config(hass, [], [])
    assert await async_setup_component(hass, "homeassistant", {})
    entry = config_entries.ConfigEntry(
        data={"broker": "127.0.0.1", "port": port, "protocol": "5"},
        discovery_keys=MappingProxyType({}),
        domain="mqtt",
        minor_version=mqtt.CONFIG_ENTRY_MINOR_VERSION,
        options={},
        source="user",
        subentries_data=None,
        title="broker",
        unique_id=None,
        version=mqtt.CONFIG_ENTRY_VERSION,
    )
    await hass.config_entries.async_add(entry)
    assert await mqtt.async_wait_for_mqtt_client(hass)
    return hass


def validate_payload(topic: str, config: dict[str, Any]) -> None:
    platform = importlib.import_module(f"homeassistant.components.mqtt.{topic.split('/')[1]}")
    # The schema removes the keys that it does not know.
    unknown_keys = config.keys() - platform.DISCOVERY_SCHEMA(dict(config)).keys()
    assert not unknown_keys, f"{topic} has the unknown keys {unknown_keys}"


async def check_entities(hass: core.HomeAssistant, pisight: str, directory: Path, port: int) -> None:
    payloads: dict[str, str] = {}

    def get_state(entity_id: str) -> str | None:
        state = hass.states.get(entity_id)
        return state.state if state else None

    def has_event(camera: str, event_type: str) -> bool:
        states = (state for state in observed_states if state.entity_id == f"event.{camera}_event")
        return any(state.attributes.get("event_type") == event_type for state in states)

    def has_all_states() -> bool:
        states = hass.states.async_all()
        is_known = all(state.state not in ("unavailable", "unknown") for state in states)
        return is_known and len(states) == sum(map(bool, payloads.values())) > 0

    observed_states: list[core.State] = []
    store_state = core.callback(lambda event: observed_states.extend(filter(None, [event.data["new_state"]])))
    hass.bus.async_listen("state_changed", store_state)
    store_payload = core.callback(lambda message: payloads.update({message.topic: message.payload}))
    await mqtt.async_subscribe(hass, "homeassistant/+/+/+/config", store_payload)

    command = [pisight, "run", "--quiet", "--config", "settings.toml", "--mqtt", f"mqtt://127.0.0.1:{port}"]
    (directory / "settings.toml").write_text(SETTINGS)
    with start_process(command, directory):
        await wait_until("every entity has a state", has_all_states)
        for topic, payload in payloads.items():
            validate_payload(topic, json.loads(payload))
        print(f"ok: {len(payloads)} payloads pass their schemas:", *sorted(hass.states.async_entity_ids()), sep="\n  ")
        await wait_until("a car triggers the event entity as a vehicle", lambda: has_event("drive", "vehicle"))
        await mqtt.async_publish(hass, "pisight/garden/manual_event", "doorbell")
        await wait_until("a manual event triggers it", lambda: has_event("garden", "manual"))
        await hass.services.async_call("switch", "turn_off", {"entity_id": "switch.house_alerts_armed"})
        await wait_until("the switch disarms alerts", lambda: get_state("switch.house_alerts_armed") == "off")
    await wait_until("the entities are unavailable", lambda: get_state("switch.house_alerts_armed") == "unavailable")

    (directory / "settings.toml").write_text(SETTINGS.split("zone =")[0])
    with start_process(command, directory):

        def has_only_current_entities() -> bool:
            entity_ids = " ".join(hass.states.async_entity_ids())
            return has_all_states() and not any(word in entity_ids for word in ("garden", "zone", "_in_", "gate"))

        await wait_until("a former camera, zone and line have no entities", has_only_current_entities)
        assert get_state("switch.house_alerts_armed") == "off", "the restart armed the alerts"


async def main() -> None:
    log = LogCollector()
    logging.basicConfig(level=logging.WARNING)
    logging.getLogger("homeassistant.components.mqtt").addHandler(log)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with tempfile.TemporaryDirectory() as path:
        directory = Path(path)
        (directory / "broker.conf").write_text(f"listener {port} 127.0.0.1\nallow_anonymous true\nlog_dest none\n")
        with start_process(["/usr/sbin/mosquitto", "-c", "broker.conf"], directory):
            hass = await start_home_assistant(directory, port)
            try:
                await check_entities(hass, os.path.abspath(sys.argv[1]), directory, port)
                assert not log.messages, log.messages
            finally:
                await hass.async_stop(force=True)


if __name__ == "__main__":
    asyncio.run(main())
