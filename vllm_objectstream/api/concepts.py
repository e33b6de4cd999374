"""The concept routes."""

from unicodedata import normalize

from fastapi import APIRouter

from vllm_objectstream.api.replies import ConceptOut, Deleted, Listing
from vllm_objectstream.api.requests import CreateConcept
from vllm_objectstream.api.routing import CarefulRoute, Served
from vllm_objectstream.streams.threads import to_the_end

router = APIRouter(prefix="/v1/concepts", tags=["concepts"], route_class=CarefulRoute)


@router.post("")
async def teach_concept(service: Served, body: CreateConcept) -> ConceptOut:
    examples = [(example.url, example.box, example.description) for example in body.examples]
    return ConceptOut.of(await service.teach(body.name, body.kind, examples))


@router.get("")
async def list_concepts(service: Served) -> Listing[ConceptOut]:
    concepts = service.concepts.catalog.concepts
    return Listing(data=[ConceptOut.of(concepts[name]) for name in sorted(concepts)])


@router.get("/{name:path}")
async def read_concept(service: Served, name: str) -> ConceptOut:
    return ConceptOut.of(service.concepts[normalize("NFC", name)])


@router.delete("/{name:path}")
async def delete_concept(service: Served, name: str) -> Deleted:
    await to_the_end(service.concepts.forget(normalize("NFC", name)))
    return Deleted(object="concept.deleted", id=name)
