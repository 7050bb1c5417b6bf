"""The `hubbub drop` command, which deletes a namespace."""

lazy import asyncio

import click

from hubbub.options import pass_settings
lazy from edge_agent.errors import HubbubError
lazy from stream_processor.services.namespace_deletion import drop_namespace
lazy from stream_processor.settings import Settings, load_settings


@click.command()
@click.argument("namespace")
@click.confirmation_option(prompt="Delete all of this namespace's samples and results?")
@click.option("--no-kafka", is_flag=True, help="Do not delete the namespace's Kafka topics.")
@click.option("--no-broker", is_flag=True, help="Do not change the broker or its accounts.")
@pass_settings("mqtt", "kafka", "redis")
def command(settings: Settings, namespace: str, no_kafka: bool, no_broker: bool) -> None:
    """Delete a namespace: its Redis keys, Kafka topics, broker accounts and retained messages.

    Stop its bridge and processors first.

    \b
    Example:
      hubbub drop trial --redis redis://localhost --kafka localhost:9092 --yes
    """
    validated_name = load_settings({"namespace": namespace}).namespace  # rejects key patterns
    settings = settings.model_copy(update={"namespace": validated_name})
    report = asyncio.run(drop_namespace(settings, skip_kafka=no_kafka, skip_broker=no_broker))
    for warning in report.warnings:
        click.echo(warning, err=True)
    if not report.deleted:
        raise HubbubError(f"found no namespace {namespace!r} on these servers")
    click.echo(f"Dropped {namespace}. Deleted its {', '.join(report.deleted)}.")
