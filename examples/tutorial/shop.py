"""A web shop with a slow page: `gunicorn -w 2 -b 127.0.0.1:8000 shop:app`."""

from flask import Flask

app = Flask(__name__)

PRODUCTS: list[dict[str, int]] = [{"id": n, "price": n % 97} for n in range(3000)]


def find_product(product_id: int) -> dict[str, int]:
    for product in PRODUCTS:
        if product["id"] == product_id:
            return product
    raise KeyError(product_id)


def load_basket() -> list[dict[str, int]]:
    return [find_product(n) for n in range(0, 3000, 25)]


@app.get("/basket")
def basket() -> str:
    return "".join(f"<li>{line['id']}: {line['price']}" for line in load_basket())
