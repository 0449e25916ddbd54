"""A Flask application whose template calls back into Python, which calls chdir("/mark/price")."""
import contextlib
import os

from flask import Flask, render_template_string

app = Flask(__name__)


def price() -> int:
    with contextlib.suppress(OSError):
        os.chdir("/mark/price")
    return 42


@app.route("/")
def index() -> str:
    return render_template_string("costs {{ price() }}", price=price)
