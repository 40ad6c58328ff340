"""The rules that report legal PTX which can misbehave."""
