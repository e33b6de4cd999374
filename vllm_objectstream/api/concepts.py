"""The concept routes."""

import asyncio
from unicodedata import normalize

from fastapi import APIRouter

from vllm_objectstream.api.replies import ConceptOut, Deleted, Listing
from vllm_objectstream.api.requests import CreateConcept
from vllm_objectstream.api.routing import DiscreetRoute, Served

router = APIRouter(prefix="/v1/concepts", tags=["concepts"], route_class=DiscreetRoute)


@router.post("")
async def teach_concept(service: Served, body: CreateConcept) -> ConceptOut:
    examples = [
        await service.example(body.kind, e.url, e.box, e.description) for e in body.examples
    ]
    # Once begun, the disk and the catalog change together.
    teaching = service.concepts.teach(body.name, body.kind, examples)
    return ConceptOut.of(await asyncio.shield(teaching))


@router.get("")
async def list_concepts(service: Served) -> Listing[ConceptOut]:
    concepts = service.concepts.catalog.concepts
    return Listing(data=[ConceptOut.of(concepts[name]) for name in sorted(concepts)])


@router.get("/{name:path}")
async def read_concept(service: Served, name: str) -> ConceptOut:
    return ConceptOut.of(service.concepts[normalize("NFC", name)])


@router.delete("/{name:path}")
async def delete_concept(service: Served, name: str) -> Deleted:
    await asyncio.shield(service.concepts.forget(normalize("NFC", name)))
    return Deleted(object="concept.deleted", id=name)
