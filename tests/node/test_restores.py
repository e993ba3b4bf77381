"""Restoring an export: what it keeps, and what nodes that declare something newer keep."""

from datetime import timedelta

from tests.node.helpers import at, ended, exported, job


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


async def test_a_restored_job_repeats_a_fire_under_the_same_run_id(travel, client, node, start, work):
    await client.put_many([job(cron="0 12 * * *"), job("once", at=at("12:00"))])
    backup = await exported(client)
    await travel("12:00:05")
    for id in ("job", "once"):
        await ended(client, id=id)
        await client.delete(id)
    await node.stop()  # It would recognise the runs, and not repeat them.
    await client.apply(backup)
    await start()
    await work.called(4)
    assert len({run.id for run in work.runs}) == len({(run.job_id, run.id) for run in work.runs}) == 2


async def test_a_restored_job_keeps_a_skip(travel, client, node, work):
    await client.put(job(cron="0 13 * * *"))
    await client.skip_next("job")
    await client.edit("job", {"cron": "0 12,13 * * *"})
    backup = await exported(client)
    await client.delete("job")
    await client.apply(backup)
    for time in ("12:00:05", "13:00:05"):
        await travel(time)
    assert work.fires == [at("12:00")]


async def test_a_restored_one_off_repeats_the_trigger_that_took_its_place_if_that_had_not_ended(
    travel, client, start, work
):
    await client.put(job(at=at("13:00")))
    await client.trigger("job")
    backup = await exported(client)
    await client.delete("job")
    await client.apply(backup)
    await start()
    await travel("13:00:05")
    assert [run.status for run in await ended(client)] == ["succeeded"]
