"""The bundled studies, written on the public interface alone."""
