"""Tables, rows and ORM objects, from the real libraries."""

import dataclasses
import sqlite3
import subprocess
import sys
import textwrap
from datetime import date
from decimal import Decimal
from pathlib import Path
from types import SimpleNamespace
from typing import NamedTuple

import pytest
from pydantic import BaseModel
from support import call_once, need_module, told

from toolturn import Toolbox
from toolturn.tools.lazy import is_lazy, loaded


def library(name):
    need_module(name)
    return __import__(name)


def seen(value):
    def get():
        return {"deep": [value]}

    made = call_once(get, max_result_bytes=None)
    assert made.error is None
    return told(made)["deep"][0]


class Point(NamedTuple):
    x: int
    y: int


@dataclasses.dataclass(frozen=True)
class Box:
    held: object


class Holder(BaseModel):
    held: object


def test_pandas_keeps_every_label():
    pd = library("pandas")
    sales = pd.DataFrame({"region": ["s", "n", "s"], "year": [1, 1, 2], "v": [4, 3, 1]})
    by_region = [{"region": "n", "v": 3}, {"region": "s", "v": 5}]
    assert seen(sales.groupby("region")["v"].sum()) == by_region
    assert seen(sales.groupby(["region", "year"]).agg({"v": ["min", "max"]}))[0] == (
        {"region": "n", "year": 1, "v / min": 3, "v / max": 3}
    )
    assert seen(sales.pivot(index="region", columns="year", values="v"))[0] == (
        {"region": "n", "year=1": 3, "year=2": None}
    )
    assert seen(sales.iloc[1]) == {"region": "n", "year": 1, "v": 3}
    assert seen(sales["v"]) == [4, 3, 1]
    assert seen(sales[sales.v == 1][["v"]]) == [{"index": 2, "v": 1}]
    assert seen(pd.Series([1, 2], index=["a", "a"]))[1] == {"index": "a", "value": 2}
    assert seen(sales.set_index(["region", "year"]).index)[0] == {"region": "s", "year": 1}


def test_missing_values_exact_numbers_and_repeated_names():
    pd = library("pandas")
    row = [pd.NaT, pd.NA, float("nan"), Decimal("1.10"), pd.Timestamp("2027-01-02"), 2**60 + 1]
    frame = pd.DataFrame([row], columns=["a", "a", "a (2)", "d", "t", "n"])
    assert seen(frame) == [
        {"a": None, "a (3)": None, "a (2)": None}
        | {"d": "1.10", "t": "2027-01-02T00:00:00", "n": 2**60 + 1}
    ]


def test_polars_and_arrow():
    pl, pa = library("polars"), library("pyarrow")
    columns = {"day": [date(2027, 1, 2), None], "text": ["x" * 200, "y"]}
    rows = [{"day": "2027-01-02", "text": "x" * 200}, {"day": None, "text": "y"}]
    frame, table = pl.DataFrame(columns), pa.table(columns)
    for value in frame, frame.lazy(), table, table.to_batches()[0], table.to_reader():
        assert seen(value) == rows
    assert seen(frame["day"]) == seen(table["day"]) == ["2027-01-02", None]
    assert seen(pa.table([[1], [2]], names=["a", "a"])) == [{"a": 1, "a (2)": 2}]


def test_numpy_dates_and_records():
    np = library("numpy")
    days = np.array(["2027-01-02", "NaT"], dtype="datetime64[ns]")
    assert seen(days) == ["2027-01-02T00:00:00.000000000", None]
    assert seen(np.array([(1, 2.5)], dtype=[("id", "i4"), ("v", "f8")])) == [{"id": 1, "v": 2.5}]
    assert seen({np.int64(1): np.float64("nan")}) == {"1": None}


def test_named_tuples_and_cursors_are_labelled():
    class Shape(BaseModel):
        corner: Point

    assert seen(Box(Point(1, 2))) == {"held": {"x": 1, "y": 2}}
    assert seen(Shape(corner=Point(1, 2))) == {"corner": {"x": 1, "y": 2}}
    database = sqlite3.connect(":memory:")
    query = "select 1 as id, 2 as id"
    assert seen(loaded(database.execute(query))) == [{"id": 1, "id (2)": 2}]
    database.row_factory = sqlite3.Row
    assert seen(database.execute(query).fetchone()) == {"id": 1, "id (2)": 2}
    database.close()


def test_a_named_tuple_is_not_declared_to_mcp_clients_as_an_array():
    def corners() -> list[Point]:
        return [Point(1, 2)]

    (declared,) = Toolbox([corners]).declare("mcp")
    assert "outputSchema" not in declared


def test_loading_copies_only_what_is_around_something_lazy():
    plain = {"a": [1, Box(2)], "b": Point(1, 2)}
    plain["self"] = plain
    assert not is_lazy(plain) and loaded(plain) is plain
    numbers = iter([1, 2])
    value = {"box": Box(numbers), "again": Point(numbers, 0), "plain": plain["a"]}
    assert is_lazy(value)
    read = loaded(value)
    assert read == {"box": Box([1, 2]), "again": Point([1, 2], 0), "plain": plain["a"]}
    assert read["plain"] is plain["a"] and value["box"].held is numbers


def test_what_cannot_be_shown_is_said_and_logged_once(caplog):
    class Handle:
        pass

    notice = "[The call did run, but this Handle cannot be shown as JSON]"
    assert seen([1, Handle(), Handle()]) == [1, notice, notice]
    assert ["Handle" in record.getMessage() for record in caplog.records] == [True]


def test_sqlalchemy_objects_give_their_columns_and_nothing_else():
    sa = library("sqlalchemy")
    from sqlalchemy import orm
    from sqlalchemy.orm import Mapped, mapped_column

    class Base(orm.MappedAsDataclass, orm.DeclarativeBase):
        pass

    class Note(Base):
        __tablename__ = "note"
        id: Mapped[int] = mapped_column(primary_key=True)
        owner: Mapped[int] = mapped_column(sa.ForeignKey("user.id"), init=False)

    class User(Base):
        __tablename__ = "user"
        id: Mapped[int] = mapped_column(primary_key=True)
        name: Mapped[str]
        password_hash: Mapped[str]
        photo: Mapped[str] = mapped_column(deferred=True)
        notes: Mapped[list[Note]] = orm.relationship()

    engine = sa.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    ann = {"id": 1, "name": "Ann", "password_hash": "[hidden]"}
    with orm.Session(engine) as session:
        session.add(user := User(1, "Ann", "pbkdf2", "large", [Note(7)]))
        assert seen(user) == ann | {"photo": "large"}
        assert seen(Holder(held=user)) == {"held": ann | {"photo": "large"}}
        session.commit()
        assert is_lazy([user]) and loaded(user) is user
        assert seen(user) == ann
        assert seen(loaded(session.query(User))) == [ann]
        assert seen(loaded(session.scalars(sa.select(User)))) == [ann]
        joined = sa.text("select user.id, note.id from user, note")
        assert seen(loaded(session.execute(joined))) == [{"id": 1, "id (2)": 7}]
        assert seen(loaded(session.execute(joined).mappings())) == [{"id": 1, "id (2)": 7}]
        assert seen(loaded(session.execute(sa.update(User).values(name="A")))) == {"rowcount": 1}
        session.commit()
    detached = seen(loaded(user))
    assert detached["id"] == 1 and detached["name"].startswith("[not loaded")
    engine.dispose()


def test_a_sqlmodel_table_is_validated_at_any_depth_and_can_be_saved():
    sm = library("sqlmodel")

    class Booking(sm.SQLModel, table=True):
        id: int | None = sm.Field(default=None, primary_key=True)
        day: date
        seats: int = sm.Field(gt=0)
        margin: int = sm.Field(default=3, exclude=True)

    class Trip(BaseModel):
        legs: list[Booking]

    engine = sm.create_engine("sqlite://")

    def book(trip: Trip):
        sm.SQLModel.metadata.create_all(engine)
        with sm.Session(engine) as session:
            session.add_all(trip.legs)
            session.commit()
            engine_rows = loaded(trip.legs)
        engine.dispose()
        return engine_rows

    bad = call_once(book, {"trip": {"legs": [{"day": "tomorrow", "seats": -2}]}})
    assert bad.error == "validation"
    assert "day" in told(bad)["details"] and "seats" in told(bad)["details"]
    good = call_once(book, {"trip": {"legs": [{"day": "2027-03-04", "seats": 2}]}})
    assert told(good) == [{"id": 1, "day": "2027-03-04", "seats": 2}]


@pytest.mark.slow
def test_django_querysets_and_objects():
    need_module("django")
    program = """
        import json, django
        from django.conf import settings
        database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
        apps = ["django.contrib.auth", "django.contrib.contenttypes"]
        settings.configure(DATABASES={"default": database}, INSTALLED_APPS=apps)
        django.setup()
        from django.contrib.auth.models import User
        from django.core.management import call_command
        from django.db.models import Count, Prefetch
        from django.utils.functional import SimpleLazyObject
        from django.utils.translation import gettext_lazy, override
        from toolturn.tools.lazy import loaded
        from toolturn.tools.serialization import render

        def seen(value):
            return json.loads(render(loaded({"it": value})).text)["it"]

        call_command("migrate", verbosity=0)
        User.objects.create(username="ann", password="pbkdf2").groups.create(name="staff")
        users = User.objects
        counted = users.only("username").annotate(n=Count("groups"))
        related = counted.prefetch_related(Prefetch("groups", to_attr="teams"))
        assert seen(related) == [{"id": 1, "username": "ann", "n": 1}]
        assert seen(users.values_list("username", "id")) == [{"username": "ann", "id": 1}]
        assert seen(users.values_list("id", flat=True)) == [1]
        for every in users, users.values(), users.values_list(), [SimpleLazyObject(users.get)]:
            assert seen(every)[0]["password"] == "[hidden]"
        with override("de"):
            word = loaded(gettext_lazy("Monday"))
        assert word == "Montag"
    """
    subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=True)


def test_peewee_rows_and_queries(tmp_path):
    peewee = library("peewee")
    database = peewee.SqliteDatabase(tmp_path / "shop.db", check_same_thread=False)

    class User(database.Model):
        name = peewee.CharField()
        password = peewee.CharField()

    class Sale(database.Model):
        user = peewee.ForeignKeyField(User, backref="sales")
        total = peewee.DecimalField()

    database.create_tables([User, Sale])
    Sale.create(user=User.create(name="ann", password="pbkdf2"), total=Decimal("1.5"))
    ann, users = {"id": 1, "name": "ann", "password": "[hidden]"}, User.select()
    assert seen(User.get()) == ann
    for every in users.dicts(), users.tuples(), users.namedtuples(), users.clone().execute():
        assert seen(every) == [ann]
    assert seen(User.raw("select * from user")) == [ann]
    assert seen(peewee.prefetch(User.select(), Sale.select())) == [ann]
    assert seen(Sale.select(Sale, User).join(User)) == [{"id": 1, "user": 1, "total": "1.5"}]
    counted = User.select(User.name, peewee.fn.COUNT(Sale.id).alias("n")).join(Sale)
    assert seen(counted) == [{"name": "ann", "n": 1}]
    assert "does not execute" in seen(Sale.delete())["note"]
    assert Sale.select().count() == 1
    database.close()


def test_tortoise_rows_and_queries():
    need_module("tortoise")
    program = """
        from support import told
        from tortoise import Model, Tortoise, fields, run_async
        from tortoise.functions import Count

        from toolturn import Agent
        from toolturn.testing import Scripted, calls

        class User(Model):
            name = fields.TextField()
            password = fields.TextField()

        class Sale(Model):
            user = fields.ForeignKeyField("shop.User", related_name="sales")

        async def seen(value):
            async def get():
                return value

            result = await Agent(Scripted(calls("get"), "done"), tools=[get]).arun("go")
            return told(result.calls[0])

        async def main():
            await Tortoise.init(db_url="sqlite://:memory:", modules={"shop": ["__main__"]})
            await Tortoise.generate_schemas()
            user = await User.create(name="ann", password="pbkdf2")
            await Sale.create(user=user)
            ann = {"id": 1, "name": "ann", "password": "[hidden]"}
            assert await seen(user) == ann
            assert await seen(User.all().prefetch_related("sales")) == [ann]
            sale = await Sale.first().select_related("user")
            assert await seen({"sale": sale}) == {"sale": {"id": 1, "user_id": 1}}
            assert await seen(User.first().only("name")) == {"name": "ann"}
            assert await seen(User.annotate(n=Count("sales"))) == [ann | {"n": 1}]

        run_async(main())
    """
    command = [sys.executable, "-c", textwrap.dedent(program)]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[1], timeout=60)


def test_a_statement_does_not_read_as_work_done():
    sqlalchemy = library("sqlalchemy")
    shown = seen(sqlalchemy.table("orders").delete())
    assert shown["statement"] == "DELETE FROM orders"
    assert "does not execute" in shown["note"]


def test_a_page_of_flask_sqlalchemy_and_a_namespace():
    app = library("flask").Flask("shop")
    app.config["SQLALCHEMY_DATABASE_URI"] = "sqlite://"
    db = library("flask_sqlalchemy").SQLAlchemy(app)

    class Item(db.Model):
        id = db.Column(db.Integer, primary_key=True)

    with app.app_context():
        db.create_all()
        db.session.add_all([Item(), Item()])
        shown = seen(SimpleNamespace(found=db.paginate(db.select(Item), per_page=1)))
    assert shown == {"found": {"items": [{"id": 1}], "page": 1, "per_page": 1, "total": 2}}
