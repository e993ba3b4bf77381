"""Restoring an export while nodes declare something newer."""

from datetime import timedelta

from tests.node.helpers import exported, job


def job_file(folder, name, text):
    (folder / name).write_text(text)
    return folder / name


async def test_an_export_is_restored_although_a_declared_job_has_changed_since(client, start, tmp_path):
    text = '[jobs.declared]\nhandler = "work"\nevery = "{}"\n'
    old = await start(job_file(tmp_path, "old.toml", text.format("1h")))
    await client.put(job(every="1h"))
    backup = await exported(client)
    await old.stop()
    await start(job_file(tmp_path, "new.toml", text.format("2h")))
    await client.delete("job")
    await client.apply(backup)
    assert await client.get("job")
    assert (await client.get("declared")).job.every == timedelta(hours=2)


async def test_restoring_an_export_does_not_undo_a_declared_group(client, start, tmp_path):
    text = '[groups.group]\nhandler = "{}"\n'
    old = await start(job_file(tmp_path, "old.toml", text.format("marker")))
    backup = await exported(client)
    await old.stop()
    await start(job_file(tmp_path, "new.toml", text.format("work")))
    await client.apply(backup)
    assert (await client.get_group("group")).group.handler == "work"
