from typing import Annotated

from fastapi import Header, HTTPException
from pydantic import BaseModel


class User(BaseModel):
    id: str = "u_1001"
    account_id: str = "acct_1001"
    email: str = "ana@example.com"
    organisation: str = "default"
    is_staff: bool = False


def current_user(x_user: Annotated[str | None, Header()] = None) -> User:
    if x_user is None:
        raise HTTPException(401, "Sign in")
    return User.model_validate_json(x_user)
