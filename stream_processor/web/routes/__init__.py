"""The HTTP routes, one module for each audience.

Each route has an explicit `name`, from which FastAPI derives its published OpenAPI operation id.
"""
