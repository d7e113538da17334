"""The support routes."""

from fastapi import APIRouter

router = APIRouter(tags=["Support"])
