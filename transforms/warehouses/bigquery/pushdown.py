"""Loads in which BigQuery reads the files itself."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from beamload.transforms.formats import is_compressed
from beamload.transforms.options.bigquery import BigQueryOptions
from beamload.transforms.options.reading import ReadOptions
from beamload.transforms.records.errors import LoadError, UsageError
from beamload.transforms.schema.files import load_schema
from beamload.transforms.stores import StoredFile
from beamload.transforms.warehouses.bigquery import tables
from beamload.transforms.warehouses.bigquery.fields import Fields, columns_of, fields_of, new_fields
from beamload.transforms.warehouses.bigquery.merging import Merging
from beamload.transforms.warehouses.bigquery.service import Resource, Work, bad_records, overlaid
from beamload.transforms.warehouses.bigquery.source_formats import SourceFormat
from beamload.transforms.warehouses.bigquery.staged import batches, check_name
from beamload.transforms.warehouses.bigquery.statements import Transfer
from beamload.transforms.warehouses.bigquery.target import (
    SCHEMA_UPDATES,
    Target,
    appending,
    job_schema,
)
from beamload.transforms.warehouses.ledger import Load

# The first job replaces it. The table is made beforehand so that it is sure to expire.
_PLACEHOLDER = [{"name": "_placeholder", "type": "STRING", "mode": "NULLABLE"}]


class Pushdown:
    def __init__(
        self,
        target: Target,
        options: BigQueryOptions,
        reading: ReadOptions,
        files: Sequence[StoredFile],
    ) -> None:
        self._target, self._options, self._shares = target, options, batches(files)
        for file in files:
            check_name(file.uri, "Load it without --pushdown.")
        self._format = SourceFormat.of([file.uri for file in files], reading)
        self._declared = new_fields(load_schema(reading.schema_, reading))
        self._is_backup = self._format.name == "datastore_backup"
        if self._is_backup and (len(files) > 1 or self._declared):
            raise UsageError("A Datastore backup is one .export_metadata file, with no --schema.")
        if options.projection_fields and not self._is_backup:
            raise UsageError("--projection-fields only applies to a Datastore backup.")
        self._check_sizes(files)

    def _check_sizes(self, files: Sequence[StoredFile]) -> None:
        """BigQuery cannot split some files, and so limits their size."""
        csv = overlaid(self._format.csv(has_schema=False), self._options.load_config)
        for file in files if self._format.is_text else ():
            if is_compressed(file.uri):
                most, why, fix = 4, "is compressed", "unpack it"
            elif csv.get("allowQuotedNewlines"):
                most = 1 if csv.get("encoding", "").startswith(("UTF-16", "UTF-32")) else 4
                why = "may have line breaks inside quotes"
                fix = """if it has none, give --load-config '{"allowQuotedNewlines": false}'"""
            else:
                continue
            if file.size > most << 30:
                raise LoadError(
                    f"{file.uri} has {file.size / 2**30:.1f} GB, and BigQuery reads {most} GB of a "
                    f"file that {why}. Load it without --pushdown, or {fix}."
                )

    def step(
        self, load: Load, table: Resource | None, earlier: Sequence[Load]
    ) -> tuple[Load, Work]:
        target, known = self._target, self._known_fields(table)
        if self._is_backup and table and not target.replaces:
            raise LoadError(
                f"A Datastore backup cannot be appended to {target.name}. Use --if-exists "
                "replace, or a new table."
            )
        one_job = len(self._shares) == 1 and not target.needs_sql(table)
        if one_job and table and self._options.if_exists != "replace":
            return load, self._load(self._shares[0], known, target.writing_any_columns(table))

        # Only a trial load tells the columns, and whether a replace would empty the table.
        like = table or tables.new_table(self._options, (), target.name.partition)
        scratch = target.scratch(like, known or _PLACEHOLDER)
        first = later = appending(scratch, like)
        if not known:
            first = first | {"writeDisposition": "WRITE_TRUNCATE"}
            later = later | {"schemaUpdateOptions": SCHEMA_UPDATES["relax"]}
        shares = enumerate(self._shares)
        loads = [self._load(files, known, later if n else first) for n, files in shares]
        jobs = target.fill(scratch, loads, f"load {target.name}")
        rows, found = sum(job.output_rows for job in jobs), fields_of(target.filled(scratch))
        target.check_rows(table, rows)
        before, columns = target.columns(table or {}), target.evolution(table, found)
        wanted = target.planned(table, before, columns)
        load = replace(load, rows_loaded=rows, rows_rejected=sum(map(bad_records, jobs)))
        alter = partial(target.alter, table, before, columns)
        if self._options.key:
            return Merging(target, Transfer(scratch, found, target.name, wanted)).step(
                load, earlier, alter
            )
        if one_job and not target.can_copy(scratch, wanted):
            # Loading again is free, where reshaping the scratch table would be billed.
            again = target.writing(wanted)
            if not self._is_backup:
                again |= job_schema(new_fields(columns_of(found), fields_of(wanted)), again)
            work = self._load(self._shares[0], known, again)
        else:
            work = target.from_scratch(scratch, found, table, wanted)
        alter()
        return load, work

    def _known_fields(self, table: Resource | None) -> Fields:
        options = self._options
        keeps_columns = not self._target.replaces or options.schema_strategy == "strict"
        from_table = self._format.is_text and keeps_columns and not options.autodetect
        return self._declared or (fields_of(table) if from_table else ())

    def _load(self, files: Sequence[StoredFile], known: Fields, settings: Resource) -> Work:
        source = self._format
        load = source.settings | source.avro | source.csv(has_schema=bool(known))
        load["sourceUris"] = [file.uri for file in files]
        if known:
            load |= job_schema(known, settings)
        elif source.is_text:
            load["autodetect"] = True
        if self._options.projection_fields:
            load["projectionFields"] = list(self._options.projection_fields)
        return Work({"load": overlaid(load, self._options.load_config) | settings})
