"""An event-photo service: upload, search by selfie, check in and delete. See docs/backend.md."""

import os
from functools import lru_cache
from typing import Annotated

from fastapi import Depends, FastAPI, Request
from fastapi.responses import JSONResponse

from owca_plugin import BudgetSpent, Gallery, InputError, NoFace, Oracle, OwcaError, UsageError

DATABASE = os.environ.get("DATABASE_URL")  # without one, the galleries are in memory
STATUSES = {UsageError: 400, InputError: 415, NoFace: 422, BudgetSpent: 429}

oracle = Oracle("facepp", cache=DATABASE, monthly_calls=100_000)
app = FastAPI()


@lru_cache(maxsize=1000)
def open_event(account: str, event: str) -> Gallery:
    """Check here who may use this account: this example lets anybody in."""
    return Gallery(DATABASE, oracle.for_account(account, monthly_calls=2_000), name=event)


Event = Annotated[Gallery, Depends(open_event)]


@app.exception_handler(OwcaError)
def refuse(request: Request, error: OwcaError) -> JSONResponse:
    for kind, status in STATUSES.items():
        if isinstance(error, kind):
            return JSONResponse({"error": str(error)}, status)
    raise error


@app.put("/{account}/{event}/photos/{key}")
async def upload(gallery: Event, key: str, request: Request):
    return {"faces": len(await gallery.aadd_photo(await request.body(), key=key))}


@app.post("/{account}/{event}/search")
async def search(gallery: Event, request: Request):
    hits = await gallery.asearch(await request.body())
    return [{"photo": hit.key, "box": hit.box} for hit in hits if hit.name is None]


@app.put("/{account}/{event}/guests/{name}", status_code=204)
async def register(gallery: Event, name: str, request: Request):
    await gallery.aadd(name, await request.body())


@app.post("/{account}/{event}/check-in")
async def check_in(gallery: Event, request: Request):
    match = await gallery.aidentify(await request.body())
    return {"name": match.name, "undecided": match.undecided}


@app.delete("/{account}/{event}/guests/{name}", status_code=204)
async def forget_guest(gallery: Event, name: str):
    await gallery.aremove(name)


@app.delete("/{account}/{event}/photos/{key}", status_code=204)
async def delete_photo(gallery: Event, key: str):
    await gallery.aremove(key=key)
