from raes_gym.scenarios.authoring import Draft, sdl_text

__all__ = ["Draft", "sdl_text"]
